package reconcile

import (
	"slices"
	"testing"

	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

func TestARunGivesEachWarningOnce(t *testing.T) {
	var heard []string
	c := &Cluster{Spec: &spec.Cluster{Name: "demo"}, dir: t.TempDir()}
	c.opts.Progress = func(event progress.Event) { heard = append(heard, event.Detail) }
	c.tapOutputs()
	for range 2 {
		end := c.logRun("up")
		c.report.Warn("credential")
		c.report.Warn("endpoint")
		c.report.Task("", "ccm").Warn("credential")
		end(new(error))
	}
	if want := []string{"credential", "endpoint", "credential", "endpoint"}; !slices.Equal(heard, want) {
		t.Errorf("two runs gave %q, want %q", heard, want)
	}
}
