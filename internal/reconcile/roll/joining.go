package roll

import (
	"context"
	"errors"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/config"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/join"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// joinState says whether an earlier run has left a worker on the way to its full config.
type joinState int

const (
	joinOver joinState = iota
	joinOpen
	// joinEdited is an open one whose first config was changed with talosctl.
	joinEdited
	// joinUnknown is a worker of which neither Talos nor Kubernetes could be asked.
	joinUnknown
)

func (d *Decision) joinStateOf(m *existingNode) joinState {
	switch {
	case m.ControlPlane || !openstack.ServerRuns(m.Status()) && m.Status() != "BUILD":
		return joinOver
	case machineconfig.IsFirst(m.Talos.Value.Config, m.Name) || m.Invited:
		return joinOpen
	case m.Talos.Err == nil:
		return joinOver
	case d.Live.KubeErr != nil:
		return joinUnknown
	case m.Kube.Value == nil:
		return joinOpen
	}
	return joinOver
}

// healed reports whether the controller has built the node in place of a failed one. The node may be nil.
func (m *existingNode) healed() bool { return m != nil && m.server.TemplateHash() != "" }

// joinFields are those of a first config that can keep the kubelet from starting.
var joinFields = []string{
	"talos.patches", "patches", "talos.proxy.http", "talos.proxy.https", "talos.proxy.noProxy",
	"talos.registryMirrors", "talos.ntpServers", "network.nameservers",
}

// editsBeforeJoin returns the edits that cannot reach a worker, as its Talos API answers only once its kubelet has joined.
func (d *Decision) editsBeforeJoin(m *existingNode) []string {
	if m.Kube.Value != nil || d.Live.KubeErr != nil || m.joinState != joinOpen {
		return nil
	}
	if edits := d.edits(m, joinFields...); len(edits) > 0 {
		return append([]string{"it has not joined"}, edits...)
	}
	return nil
}

// awaitsJoin reports whether a node that cannot be read is to be looked at again once it has joined.
func (d *Decision) awaitsJoin(m *existingNode) bool {
	return m.joinState != joinOver && !errors.Is(d.Live.KubeErr, cluster.ErrNotAsked)
}

// lookPastFirstConfig has a worker compared as it will be with its full config, which comes before any other change.
func (d *Decision) lookPastFirstConfig(m *existingNode, full []byte) error {
	first := m.Talos.Value.Config
	if !machineconfig.IsFirst(first, m.Name) {
		return nil
	}
	origin, err := machineconfig.OriginOf(first, d.Secrets)
	if err != nil {
		return err
	}
	// The controller cannot sign the config of a node that it has healed.
	if origin != machineconfig.Ours && (origin != machineconfig.Unsigned || !m.healed()) {
		m.joinState = joinEdited
	}
	text, err := machineconfig.Complete(first, full, d.Secrets)
	if err != nil {
		return err
	}
	m.Talos.Value.Config, err = machineconfig.Load(text)
	return err
}

// planOpenJoins finishes the workers that earlier runs have built. The roll does not wait for one
// that may never answer, nor for a Kubernetes API that one of its own steps may have to bring back.
func (r *roll) planOpenJoins(after []graph.Key) []graph.Key {
	if r.CloudOnly {
		return after
	}
	for _, n := range r.pick(func(n *node) bool { return n.was != nil && n.was.joinState != joinOver && !n.was.leaving() }) {
		step := graph.Step{
			Action: graph.Update, Resource: api.ResourceNode, Kind: "worker", Name: n.Name, Detail: "joins, and gets its full config", Group: "joining nodes",
			After: append(infra.AfterEndpoint(), infra.StepServer(n.Node)),
			Run:   r.onNode(n, job.finishJoin),
		}
		if n.was.joinState == joinUnknown {
			step.Action = graph.Wait
		}
		if n.was.joinState == joinEdited {
			step.Disruptive = true
			step.Detail += ", which may undo a change that was made with talosctl"
		}
		added := r.add(step)
		if n.Status == "BUILD" || n.was.Talos.Err == nil && r.Live.KubeErr == nil {
			after = slices.Concat(after, added)
		}
	}
	return after
}

// finishJoin comes before any wait for a worker's boot, which an extension holds up until it has its config.
func (j job) finishJoin(ctx context.Context, n *node) error {
	answers := n.was != nil && n.was.Talos.Err == nil
	worker := join.Worker{Name: n.Name, Secrets: j.Secrets, Answers: answers, FromTemplate: n.was.healed()}
	worker.Configure = func(running config.Provider) ([]byte, error) {
		subject := Subject{Name: n.Name, FloatingIP: n.FloatingIP, Pool: n.Pool.NodePool, Talos: j.newNodeVersions().Talos}
		subject.Components, subject.Running = machineconfig.ComponentsOf(running), running
		return j.Configure(subject)
	}
	err := j.await(ctx, n.Name+" to join", join.Timeout, func(ctx context.Context, p poll) (string, error) {
		return worker.Advance(ctx, p.kubernetes, p.machine(n))
	})
	return j.result("joined", worker.Explain(err))
}

// HasOpenJoins reports whether a worker that stays, and could not be read, is known to lack its full config.
func (d *Decision) HasOpenJoins() bool {
	return slices.ContainsFunc(d.existing, func(m *existingNode) bool { return m.joinState == joinOpen && m.Action == api.NodeUnknown })
}
