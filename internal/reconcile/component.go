package reconcile

import (
	"context"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// A component is one part of a cluster. It keeps only what it has found out itself, and gets the rest as
// arguments. It may also be a checker, a differ or a renderer: those phases only read, and come first, in that order.
type component interface {
	// Steps adds the component's work to the pass, and returns the edits that it refuses. It makes
	// no call. It is called once for the plan that is shown, and again for each that is applied.
	Steps(*pass) error
}

// A checker finds what is wrong with the file, whatever else is.
type checker interface {
	Check(context.Context, *basis, warn) error
}

// A differ compares the running cluster with a file that has passed all checks.
type differ interface {
	Diff(context.Context, *basis, warn) error
}

// A renderer fetches and renders charts. For a running cluster it waits until nothing else is wrong.
type renderer interface {
	Render(context.Context, *basis, warn) error
}

// each calls do for the components that take part in a phase.
func each[Phase any](list []component, do func(Phase)) {
	for _, c := range list {
		if taking, ok := c.(Phase); ok {
			do(taking)
		}
	}
}

// warn adds warnings to the plan.
type warn func(...string)

// pass is one graph of steps, while it is built and run.
type pass struct {
	*basis
	graph *graph.Graph
	// newSuffix ends the name of a new node.
	newSuffix func() string
	// layout is there for the components that follow infrastructure.
	layout *infra.Layout
	// nodeChanges is what the roll does to each running node.
	nodeChanges []api.NodeChange
	// controllerChanges says that the controller's steps change something.
	controllerChanges bool

	// These are each set by one step, and read once the graph has run.
	configs     cluster.Configs
	apiAnswered bool
}

// connect returns the connections for steps.
func (p *pass) connect() steps.Cluster {
	return steps.Cluster{Target: p.Target, Secrets: p.Secrets, Layout: p.layout}
}

// noWork is the Run of a step that is only there to be shown and approved.
func noWork(context.Context, *progress.Task) error { return nil }
