package repair

import (
	"bytes"
	"context"
	"fmt"

	"github.com/cosi-project/runtime/pkg/state"
	configresource "github.com/siderolabs/talos/pkg/machinery/resources/config"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/pkg/patch"
)

func byHand(step Step) string {
	return fmt.Sprintf("To repair it by hand, give `talosctl patch machineconfig` the output of `talosctl openstack patch`, "+
		"then run `kubectl taint node %s %s=true:NoSchedule`.",
		step.Node, kube.UninitializedTaint)
}

// inspect confirms which server answers at a node's address, and returns its
// live config with the patch applied, or nil if that would change nothing.
func (p *Plan) inspect(ctx context.Context, step Step) ([]byte, error) {
	refuse := func(format string, args ...any) *problem.Error {
		return problem.New("node %s cannot be repaired: %w", step.Node, fmt.Errorf(format, args...))
	}
	if step.Address == "" {
		return nil, refuse("it has no InternalIP").Next("Check that its kubelet is running.")
	}
	node := p.talos.Node(step.Address)
	id, err := node.ServerID(ctx)
	switch {
	case err != nil:
		return nil, refuse("Talos does not answer at %s: %w", step.Address, err).
			Next("The talosconfig must be this cluster's, and --endpoints a control plane that this machine reaches on port %d.", talos.Port)
	case id == "":
		return nil, refuse("Talos at %s knows no server ID, so it was not booted from the OpenStack image", step.Address).Next("%s", byHand(step))
	case id != step.ServerID:
		return nil, refuse("server %s answers at %s, not the node's server %s", id, step.Address, step.ServerID).
			Next("The talosconfig or --endpoints may lead to another cluster with the same addresses.")
	}

	live, err := node.ConfigText(ctx, configresource.ActiveID)
	if err != nil {
		return nil, refuse("its config cannot be read: %w", err).Next("The talosconfig needs the role os:admin. %s", byHand(step))
	}
	patched, err := patch.Apply(live)
	if err != nil {
		return nil, refuse("%w", err).Next("%s", byHand(step))
	}
	if bytes.Equal(patched, live) {
		return nil, nil
	}
	saved, err := node.ConfigText(ctx, configresource.PersistentID)
	switch {
	case state.IsNotFoundError(err):
	case err != nil:
		return nil, refuse("its saved config cannot be read: %w", err).Next("%s", byHand(step))
	case !bytes.Equal(saved, live):
		return nil, refuse("it has a config change that is staged or on trial, which a patch would overwrite").
			Next("Let that change take effect or lapse, then repair again.")
	}
	return patched, nil
}
