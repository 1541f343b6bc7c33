package roll

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubectl/pkg/drain"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/loss"
	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/health"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Scaled nodes are the controller's. A roll only takes them into account, and hands one over to be replaced if a user asks.

// kubeletSkew is how many minor versions a kubelet may be behind the API server.
const kubeletSkew = 3

// laggingKubelets names the scaled nodes that would be too old for that version of Kubernetes.
func (d *Decision) laggingKubelets(kubernetes string) (names []string) {
	for _, node := range d.Live.Scaled() {
		if node.Kube.Value == nil {
			continue
		}
		running := node.Kube.Value.Status.NodeInfo.KubeletVersion
		if older(running, kubernetes) && catalog.Minor(kubernetes)-catalog.Minor(running) > kubeletSkew {
			names = append(names, node.Name)
		}
	}
	return names
}

// scaledHosts are the places for volumes that the controller keeps, and those that it makes when a pod needs one.
func (d *Decision) scaledHosts(objects map[string]corev1.Node) (hosts []host) {
	var everyZone []string
	for _, node := range d.Live.All() {
		if server := node.Server.Value; server != nil {
			everyZone = append(everyZone, server.Zone)
		}
		if object, registered := objects[node.Name]; registered && d.keepsScaled(node) {
			hosts = append(hosts, hostNow(object))
		}
	}
	for _, pool := range d.File.Pools() {
		if pool.Autoscale == nil || pool.Autoscale.Max <= pool.Count {
			continue
		}
		zones := pool.Zones
		if len(zones) == 0 {
			zones = pick.Distinct(everyZone)
		}
		for _, zone := range zones {
			hosts = append(hosts, d.hostToBe(objects, "", pool, zone))
		}
	}
	return hosts
}

// keepsScaled reports whether a node is a scaled one that runs, and that the file gives the controller no reason to remove.
func (d *Decision) keepsScaled(node *cluster.Node) bool {
	pool := pick.First(d.File.Workers, func(pool spec.Pool) bool { return pool.Name == node.Pool })
	if node.Scaled == nil || node.Scaled.Phase != api.PhaseRunning || pool == nil || !d.File.Scales() {
		return false
	}
	ownNodePool := node.Scaled.NodePool != pool.Name
	return (ownNodePool || pool.Autoscale != nil) && (len(pool.Zones) == 0 || slices.Contains(pool.Zones, node.Server.Value.Zone))
}

// ScaledLosses says what goes with the nodes of a NodePool, once the file no longer has that scale.
func (d *Decision) ScaledLosses(nodePool string) (losses []api.Loss) {
	after := d.scaledHosts(d.objects)
	for _, pool := range d.File.Pools() {
		staying := slices.DeleteFunc(d.inPool(pool.Name), (*existingNode).leaving)
		for _, m := range staying {
			after = append(after, d.hostToBe(d.objects, m.Name, pool, m.server.Zone))
		}
		// New nodes go first into the zones that have none.
		zones := slices.DeleteFunc(slices.Clone(pool.Zones), func(zone string) bool {
			return slices.ContainsFunc(staying, func(m *existingNode) bool { return m.server.Zone == zone })
		})
		zones = append(zones, "")
		for _, zone := range zones[:min(max(pool.Count-len(staying), 0), len(zones))] {
			after = append(after, d.hostToBe(d.objects, "", pool, zone))
		}
	}
	for _, node := range d.Live.Scaled() {
		if node.Scaled.NodePool == nodePool {
			// The controller detaches the volumes that Nova would delete with a server.
			losses = append(losses, lossesWith(node.Name, nil, d.objects, d.Live.Volumes.Value, after)...)
		}
	}
	return losses
}

// grantScaled carries out a Request for a scaled node.
func (d *Decision) grantScaled(node *cluster.Node) error {
	down := health.ControllerDown(d.Live)
	unread := cmp.Or(d.Live.KubeErr, d.Live.Controller.Err)
	switch {
	case d.Request.Action == api.NodeReboot:
		return problem.New("%s is a scaled node, which the controller may remove or replace while it is down", node.Name).
			Next("Run `talosctl openstack node replace %s`, which gives its pods a new one.", node.Name)
	case unread != nil:
		return problem.New("%s is replaced through its NodeClaim, and Kubernetes does not answer: %w", node.Name, unread).Next("`doctor` looks for the cause.")
	case down != nil:
		return problem.New("%s is a scaled node, and the controller that would replace it is down: %s", node.Name, down.Cause).Next("%s", down.Next)
	}
	d.scaled = &existingNode{Node: node, server: node.Server.Value, NodeChange: api.NodeChange{
		Node: node.Name, Action: api.NodeReplace, Reason: "asked for; the controller makes a new node if its pods need one",
		LocalVolumes: d.Live.Volumes.Value.Local[node.Name],
	}}
	return nil
}

func (r *roll) planScaled(after []graph.Key) {
	m := r.scaled
	if m == nil {
		return
	}
	r.add(graph.Step{
		Action: graph.Delete, Resource: api.ResourceNode, Operation: api.OperationReplace, Name: m.Name, Detail: m.describe(), Disruptive: true,
		Losses: loss.Of("removing "+m.Name, api.Destroys, loss.LocalVolume, m.LocalVolumes),
		Run:    r.run(job.replaceScaled),
	}, after...)
}

// replaceScaled deletes a node's NodeClaim. Karpenter then makes room for its pods, and drains it within their budgets.
// That goes on if the run is stopped. The controller itself looks for local data again before it deletes the server.
func (j job) replaceScaled(ctx context.Context) error {
	m := j.scaled
	kubeClient, err := j.kubeClient()
	if err != nil {
		return err
	}
	helper := &drain.Helper{Client: kubeClient, Out: io.Discard, ErrOut: io.Discard, Force: j.DeleteLocalData, IgnoreAllDaemonSets: true, DeleteEmptyDirData: true}
	err = j.retry(ctx, "its NodeClaim to be deleted", func(ctx context.Context, _ poll) error {
		_, err := podsToEvict(ctx, helper, m.Name)
		if errors.As(err, new(*problem.Error)) {
			return problem.New("%s", problem.Cause(err)).Next("Delete those pods, or accept their loss with --delete-local-data. Nothing was deleted.")
		}
		if err == nil && j.DeleteLocalData {
			err = kubeClient.AnnotateNodeClaim(ctx, m.Scaled.Claim, keys.DeleteLocalData, "true")
		}
		if err != nil {
			return err
		}
		return kubeClient.DeleteNodeClaim(ctx, m.Scaled.Claim)
	})
	if err != nil {
		return err
	}
	helper.Force = true
	err = wait.For(ctx, "the controller to remove "+m.Name, j.DrainTimeout+gateTimeout, func(ctx context.Context) (string, error) {
		pending, err := scaledRemains(ctx, kubeClient, helper, m.Node)
		j.task.Status("%.160s", pending)
		return pending, err
	})
	return j.result("removed", wait.Advise(err, "The controller goes on by itself. `kubectl describe node %s` says what it waits for.", m.Name))
}

// scaledRemains says what is left of a scaled node, or returns "". Its NodeClaim outlasts its Node and its server.
func scaledRemains(ctx context.Context, kubeClient *kube.Client, helper *drain.Helper, node *cluster.Node) (string, error) {
	exists, err := kubeClient.HasNodeClaim(ctx, node.Scaled.Claim)
	if !exists {
		return pendingOr(err)
	}
	pods, err := podsToEvict(ctx, helper, node.Name)
	if err != nil {
		return pendingOr(err)
	}
	if len(pods) == 0 {
		return "it is drained, and its server is still there", nil
	}
	return "draining " + problem.List(xslices.Map(pods, func(pod corev1.Pod) string { return pod.Namespace + "/" + pod.Name })), nil
}
