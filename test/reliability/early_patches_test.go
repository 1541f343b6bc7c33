//go:build linux

package reliability

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/diagnose/doctor"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

func TestPatchesOfAClusterThatDoesNotRunYet(t *testing.T) {
	t.Parallel()
	const patched = onePlane + "talos: {patches: [{machine: {env: {TOKEN: !file token}}}]}\n"
	w := newWorld(t, "", patched)
	w.Must(os.WriteFile(w.Path("token"), []byte("hunter2"), 0o600))
	w.run(upTo(cluster.Active))

	w.edit(onePlane)
	w.mustRefuse(upTo(cluster.Active), "talos.patches: this differs", "refuses the earlier patches", "`down`, and then `up`")

	// This machine lacks the secret, so it cannot tell whether the patches differ.
	options := w.Options(nil)
	w.edit(patched)
	w.Must(os.Remove(w.Path("token")))
	file, err := spec.LoadLenient(w.Path("cluster.yaml"))
	w.Must(err)
	c, err := ops.New(file, options)
	w.Must(err)
	report, err := c.Doctor(w.Context(), ops.DoctorOptions{Options: doctor.Options{Timeout: time.Second}})
	w.Must(err)
	if strings.Contains(report.String(), "this differs") {
		t.Errorf("the doctor says:\n%s", report)
	}
	// The drift in a status is this plan.
	_, err = c.Plan(w.Context(), cluster.UpOptions{Until: cluster.Active})
	w.MustFail(err, "talos.patches[0]", "token")

	w.edit(onePlane)
	w.run(down, upTo(cluster.Active))
}
