package derive

import (
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/redact"
)

// notes say each thing once, with the nodes that it is true of.
type notes struct {
	texts []string
	nodes map[string][]string
}

func (all *notes) add(text string, nodes ...*node) {
	if !slices.Contains(all.texts, text) {
		all.texts = append(all.texts, text)
	}
	if all.nodes == nil {
		all.nodes = map[string][]string{}
	}
	all.nodes[text] = append(all.nodes[text], namesOf(nodes)...)
}

func (all *notes) lines() (lines []string) {
	for _, text := range all.texts {
		if names := pick.Distinct(all.nodes[text]); len(names) > 0 {
			text = problem.List(names) + ": " + text
		}
		lines = append(lines, redact.New().Text(text))
	}
	return lines
}

// noteOwn names an edit that stays on its node. refusal is why a new node cannot have it, if that was tried.
func (d *derivation) noteOwn(n *node, e edit, refusal string) {
	switch {
	case e.Under("machine.install.extraKernelArgs"):
		d.notes.add("new nodes will lack the kernel arguments in machine.install, unless you set talos.image to an image that has them", n)
	case e.Under("machine.kubelet.extraConfig.registerWithTaints") && e.Value == nil:
		d.notes.add("the kubelet's flag sets the taints, so an edit of the pool's taints reaches only new nodes", n)
	case d.isRoutine(n, e), e.Under("machine.kubelet.extraArgs.register-with-taints") && !n.controlPlane():
	case e.Under(imageFields...):
		d.notes.add("new nodes will pull Talos's usual Kubernetes images, and not this node's; for another registry, set talos.registryMirrors", n)
	case refusal != "":
		d.notes.add("new nodes will not get this "+e.String()+", as the patch would be refused: "+refusal, n)
	case d.SharedVIP && isLink(e) && mentions(e.Key(), d.Private.String()):
		d.notes.add("new control planes will hold the shared address on eth0, without the other settings in "+e.String(), n)
	default:
		d.notes.add("new nodes will not get what only this node has in "+e.String(), n)
	}
}

func (d *derivation) noteShared(n *node, e edit) {
	if e.Under("UserVolumeConfig", "RawVolumeConfig", "SwapVolumeConfig", "ExistingVolumeConfig") {
		d.notes.add("new nodes have only a boot disk, on which "+e.String()+" may find no place", n)
	}
	for _, field := range []string{"cluster.inlineManifests", "cluster.extraManifests", "cluster.network.cni.urls", "cluster.externalCloudProvider.manifests"} {
		if e.Under(field) && e.Value != nil {
			d.notes.add("an upgrade of Kubernetes applies " + field + " again, as `talosctl upgrade-k8s` does: first take out of the patches what you have changed since")
		}
	}
	if e.Under("SideroLinkConfig") {
		d.notes.add("SideroLinkConfig connects old and new nodes to a service such as Omni, which must no longer manage them", n)
	}
	if n.isNamedIn(e.Key()) {
		d.notes.add("the patches name this node in "+e.String()+": edit that when you add or replace nodes", n)
	}
}
