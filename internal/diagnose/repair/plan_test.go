package repair

import (
	"slices"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

func TestStepsFor(t *testing.T) {
	nodes := []api.NodeEvidence{
		{Name: "plane", Address: "10.0.0.1", ServerID: "a", Ready: true, Code: api.NotPatched},
		{Name: "worker", Address: "10.0.0.2", ServerID: "b", Code: api.NotPatched},
		{Name: "sound", Address: "10.0.0.3", ServerID: "c", Ready: true},
		{Name: "misnamed", ServerID: "d", Code: api.NameMismatch},
	}
	plane := Step{Node: "plane", Address: "10.0.0.1", ServerID: "a", ready: true}
	worker := Step{Node: "worker", Address: "10.0.0.2", ServerID: "b"}
	for _, test := range []struct {
		name    string
		wanted  []string
		steps   []Step
		refusal string
	}{
		{name: "every unpatched node", steps: []Step{plane, worker}},
		{name: "by name", wanted: []string{"worker"}, steps: []Step{worker}},
		{name: "by address", wanted: []string{"10.0.0.1"}, steps: []Step{plane}},
		{name: "named twice", wanted: []string{"plane", "10.0.0.1"}, steps: []Step{plane}},
		{name: "a sound node is left alone", wanted: []string{"sound"}},
		{name: "so is one with another fault", wanted: []string{"misnamed"}},
		{name: "a typo refuses all", wanted: []string{"plane", "workr"}, refusal: `Did you mean "worker"?`},
		{name: "an empty name is not a missing address", wanted: []string{""}, refusal: `no node has the name or address ""`},
	} {
		t.Run(test.name, func(t *testing.T) {
			steps, err := stepsFor(nodes, test.wanted)
			if !slices.Equal(steps, test.steps) {
				t.Errorf("got %+v, want %+v", steps, test.steps)
			}
			if (err != nil) != (test.refusal != "") || err != nil && (!problem.IsUsage(err) || !strings.Contains(err.Error(), test.refusal)) {
				t.Errorf("got the error %v, want %q", err, test.refusal)
			}
		})
	}
}
