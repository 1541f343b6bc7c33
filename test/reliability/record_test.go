//go:build linux

package reliability

import (
	"fmt"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/labtest"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// A reader must see an edit until the run that applies it has ended, wherever that run is killed.
func TestSweepOfTheRecordOfTheFile(t *testing.T) {
	tier.Heavy(t)
	t.Parallel()
	file := func(edition int) string {
		return onePlane + fmt.Sprintf("talos: {patches: [{machine: {sysctls: {vm.swappiness: '%d'}}}]}\nstate: {ageRecipients: [%s]}\n", edition, stateKey.Recipient())
	}
	w, installed := inLab(t, labtest.Start(t, lab.Options{}), "demo", file(0)), upTo(cluster.Installed)
	w.run(withKey, installed, editTo(file(1)))
	pending := func(text string) int {
		reader := w.elsewhere(text)
		delete(reader.Environ, "SOPS_AGE_KEY")
		return len(must.Get(reader.Open(nil).Plan(w.Context(), cluster.UpOptions{}))(w).Changes)
	}
	var swept int
	for i, at := range w.record(installed) {
		ofRecord := strings.HasSuffix(at.call, "/tags")
		if !ofRecord && !strings.HasPrefix(at.call, "talos ") {
			continue
		}
		text := file(2 + i)
		w.edit(text)
		w.killAt(at, installed)
		if changes := pending(text); (changes == 0) != (ofRecord && at.after) {
			t.Errorf("after a kill %s, a reader sees %d changes", at, changes)
		}
		if w.run(installed); pending(text) > 0 {
			t.Errorf("after a kill %s and another run, a reader still sees changes", at)
		}
		if ofRecord {
			swept++
		}
	}
	if swept != 2 {
		t.Errorf("the record was killed at %d stops, want before and after its one write", swept)
	}
}
