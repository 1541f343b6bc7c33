package reconcile

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
)

// userConfigs writes the administrator's kubeconfig and talosconfig into the state folder.
type userConfigs struct{}

func (userConfigs) Steps(p *pass) error {
	write := func(ctx context.Context, task *progress.Task) (err error) {
		controlPlanes := p.layout.ControlPlanes()
		if len(controlPlanes) == 0 {
			return errors.New("the cluster has no control plane")
		}
		// In the order in which the next run will see them, so that it changes no file.
		slices.SortFunc(controlPlanes, func(a, b *infra.Node) int { return cmp.Compare(a.Name, b.Name) })
		address := p.layout.Addresses().Public.String()
		p.configs, err = p.Target.WriteConfigs(ctx, p.Store, address, p.layout.TalosEndpoints(controlPlanes), controlPlanes[0].Address)
		task.Result("in %s", p.Store.Dir)
		return err
	}
	p.graph.Add(graph.Step{
		Action: graph.Wait, Kind: "kubeconfig and talosconfig", After: append(infra.AfterAddresses(), roll.Step, stepAuthorities, stepStateLocation), Run: write,
	})
	return nil
}
