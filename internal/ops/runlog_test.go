package ops

import (
	"slices"
	"testing"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

func TestARunGivesEachWarningOnce(t *testing.T) {
	var heard []string
	c := &Cluster{}
	opts := api.Options{StateDir: t.TempDir(), Progress: func(event api.Event) { heard = append(heard, event.Detail) }}
	target, err := cluster.NewTarget(&spec.Cluster{Name: "demo"}, c.runLog.tap(opts, nil))
	if err != nil {
		t.Fatal(err)
	}
	c.Target = target
	for range 2 {
		end := c.logRun("up")
		c.Report.Warn("credential")
		c.Report.Warn("endpoint")
		c.Report.Task("", "ccm").Warn("credential")
		end(new(error))
	}
	if want := []string{"credential", "endpoint", "credential", "endpoint"}; !slices.Equal(heard, want) {
		t.Errorf("two runs gave %q, want %q", heard, want)
	}
}
