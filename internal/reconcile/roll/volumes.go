package roll

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/openstack-talos/openstack-talos/internal/base/loss"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/csi"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// zoneLabels hold a node's zone in Nova.
var zoneLabels = []string{corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone, "topology." + csi.Driver + "/zone"}

// host is a node as a place for volumes.
type host struct {
	name   string
	labels labels.Set
	// taints are those that keep pods off it for good.
	taints []string
}

// closedTaint is that of a control plane which takes no workloads.
const closedTaint = "node-role.kubernetes.io/control-plane:NoSchedule"

func (h host) closed() bool { return slices.Contains(h.taints, closedTaint) }

// admitsPodsOf reports whether the pods of an old host are known to tolerate this one.
func (h host) admitsPodsOf(old host) bool {
	return !slices.ContainsFunc(h.taints, func(taint string) bool { return !slices.Contains(old.taints, taint) })
}

// barring picks from taints, written as in the file, those that keep pods away and that no controller lifts.
func barring(taints ...string) (kept []string) {
	for _, taint := range taints {
		soft := strings.HasSuffix(taint, ":"+string(corev1.TaintEffectPreferNoSchedule))
		if !soft && !kube.PassingTaint(taint) {
			kept = append(kept, strings.Replace(taint, "=:", ":", 1))
		}
	}
	return kept
}

// hostNow is the host that a Node is.
func hostNow(object corev1.Node) host {
	h := host{name: object.Name, labels: object.Labels}
	for _, taint := range object.Spec.Taints {
		h.taints = append(h.taints, barring(taint.ToString())...)
	}
	return h
}

// hostToBe is a node as the run leaves it. One that has yet to register is taken to get
// its zone, its pool's labels, and those that all Nodes share. zone is "" if Nova is to choose.
func (d *Decision) hostToBe(nodes map[string]corev1.Node, name string, pool spec.NodePool, zone string) host {
	object, registered := nodes[name]
	h := host{name: name, labels: sharedLabels(nodes), taints: barring(pool.Taints...)}
	if pool.ControlPlane && !d.File.SchedulableControlPlanes() {
		h.taints = append(h.taints, closedTaint)
	}
	if registered && (d.Request.Node != "" || d.Waits(name)) {
		h.taints = hostNow(object).taints // Its config waits for `up`.
	}
	for _, key := range zoneLabels {
		h.labels[key] = zone
	}
	maps.Copy(h.labels, object.Labels)
	maps.Copy(h.labels, pool.Labels)
	return h
}

func sharedLabels(nodes map[string]corev1.Node) labels.Set {
	shared := labels.Set{}
	first := true
	for name, object := range nodes {
		// One that is just starting has few labels.
		if kube.Scaled(&object) {
			continue
		}
		if first {
			maps.Copy(shared, object.Labels)
		}
		first = false
		maps.DeleteFunc(shared, func(key, value string) bool {
			own, found := object.Labels[key]
			return !found || own != value || value == name
		})
	}
	return shared
}

// stranded names the claimed volumes that a host can mount now, and none of those after can in its place.
func stranded(volumes []corev1.PersistentVolume, now host, after []host) (names []string) {
	for _, volume := range volumes {
		takesOver := func(h host) bool { return h.admitsPodsOf(now) && kube.CanMount(volume, h.name, h.labels) }
		if volume.Spec.ClaimRef != nil && !kube.Released(volume) && kube.CanMount(volume, now.name, now.labels) && !slices.ContainsFunc(after, takesOver) {
			names = append(names, kube.VolumeName(volume))
		}
	}
	return names
}

// soleHosts names those of some nodes without which a volume would be stranded.
func (d *Decision) soleHosts(members []*existingNode) map[string]bool {
	sole := map[string]bool{}
	if len(d.Live.Volumes.Value.All) == 0 {
		return sole
	}
	staying := d.scaledHosts(d.objects)
	for _, m := range d.existing {
		if !m.leaving() {
			staying = append(staying, d.hostToBe(d.objects, m.Name, m.pool, m.server.Zone))
		}
	}
	for _, m := range members {
		others := xslices.Filter(staying, func(h host) bool { return h.name != m.Name })
		sole[m.Name] = len(stranded(d.Live.Volumes.Value.All, hostNow(d.objects[m.Name]), others)) > 0
	}
	return sole
}

// closes reports whether the file has a control plane stop taking workloads.
func (d *Decision) closes(m *existingNode) bool {
	return m.Kube.Value != nil && m.ControlPlane && d.Request.Node == "" && !d.Waits(m.Name) &&
		!hostNow(*m.Kube.Value).closed() && !d.File.SchedulableControlPlanes()
}

// keepZones asks for new nodes in the zones whose volumes lose a node, in its own pool if that
// can be. Nova, or the even spread, might put them elsewhere. A user who accepts stranded
// volumes is not held to a zone that may be down or full: its node is unhealthy, or a build there has failed.
func (d *Decision) keepZones() {
	unhealthy := slices.ContainsFunc(d.existing, func(m *existingNode) bool { return m.leaving() && !d.serves(m) })
	if d.MayStrand && (unhealthy || d.Observed.HasUnbuiltNode()) {
		d.Membership.AnyZone = true
		return
	}
	for _, m := range d.existing {
		old := d.hostToBe(d.objects, m.Name, m.pool, m.server.Zone)
		if object, registered := d.objects[m.Name]; registered {
			old = hostNow(object)
		}
		if !m.leaving() && !d.closes(m) || old.closed() || !d.tiedToZone(m) {
			continue
		}
		pools := slices.DeleteFunc(d.File.Pools(), func(pool spec.NodePool) bool {
			return !d.hostToBe(nil, "", pool, "").admitsPodsOf(old) || len(pool.Zones) > 0 && !slices.Contains(pool.Zones, m.server.Zone)
		})
		slices.SortStableFunc(pools, func(a, b spec.NodePool) int { return count(b.Name == m.pool.Name) - count(a.Name == m.pool.Name) })
		for _, pool := range pools {
			staying := slices.DeleteFunc(d.inPool(pool.Name), (*existingNode).leaving)
			asked := d.Membership.Zones[pool.Name]
			sameZone := func(other *existingNode) bool { return other.server.Zone == m.server.Zone }
			if slices.Contains(asked, m.server.Zone) || slices.ContainsFunc(staying, sameZone) {
				break
			}
			size, frozen := d.Membership.Sizes[pool.Name]
			if !frozen {
				size = pool.Count
			}
			if len(staying)+len(asked) < size {
				d.Membership.Zones[pool.Name] = append(asked, m.server.Zone)
				break
			}
		}
	}
}

// tiedToZone reports whether a node can mount a volume that a new node can only in the same zone.
func (d *Decision) tiedToZone(m *existingNode) bool {
	here := d.hostToBe(d.objects, "", m.pool, m.server.Zone)
	anywhere := d.hostToBe(d.objects, "", m.pool, "")
	return len(stranded(d.Live.Volumes.Value.All, here, []host{anywhere})) > 0
}

// pairByZone orders new nodes so that each old one waits for a successor in its own zone, if there is one.
func pairByZone(fresh, leaving []*node) {
	paired := map[*node]bool{}
	for j, old := range leaving {
		place := len(fresh) - len(leaving) + j
		found := slices.IndexFunc(fresh, func(n *node) bool { return !paired[n] && n.Zone == old.Zone })
		if place >= 0 && found >= 0 {
			fresh[place], fresh[found] = fresh[found], fresh[place]
			paired[fresh[place]] = true
		}
	}
}

// hostsToBe are the nodes that the run ends with, and those that the controller can add.
func (r *roll) hostsToBe(nodes map[string]corev1.Node) (hosts []host) {
	for _, n := range r.pick((*node).stays) {
		zone := n.Zone
		if n.was != nil {
			zone = n.was.server.Zone
		}
		hosts = append(hosts, r.hostToBe(nodes, n.Name, n.Pool.NodePool, zone))
	}
	return append(hosts, r.scaledHosts(nodes)...)
}

// losses says what the step of one node does to data.
func (r *roll) losses(m *existingNode) []api.Loss {
	if m.leaving() {
		return lossesWith(m.Name, m.server.DoomedVolumes(), r.objects, r.Live.Volumes.Value, r.hosts)
	}
	if !r.closes(m) {
		return nil
	}
	names := stranded(r.Live.Volumes.Value.All, hostNow(r.objects[m.Name]), r.hosts)
	return loss.Of("keeping workloads off "+m.Name, api.Strands, "PersistentVolume", names)
}

// lossesWith says what goes with one node, with whose server Nova deletes the doomed volumes.
func lossesWith(node string, doomed []string, objects map[string]corev1.Node, volumes cluster.Volumes, after []host) []api.Loss {
	cause, local := "removing "+node, volumes.Local[node]
	var unreachable []string
	if object, registered := objects[node]; registered {
		unreachable = slices.DeleteFunc(stranded(volumes.All, hostNow(object), after), func(name string) bool { return slices.Contains(local, name) })
	}
	return slices.Concat(
		loss.Of(cause, api.Destroys, loss.LocalVolume, local),
		loss.Of(cause, api.Destroys, loss.CinderVolume, doomed),
		loss.Of(cause, api.Strands, "PersistentVolume", unreachable),
	)
}

// checkLosses looks again before a node goes: a volume may have been made since
// the plan, and only now are the labels of the new nodes known.
func (j job) checkLosses(ctx context.Context, n *node) error {
	if j.DeleteLocalData {
		return nil
	}
	return j.await(ctx, "the list of volumes", gateTimeout, func(ctx context.Context, p poll) (string, error) {
		objects, err := cluster.ListNodes(ctx, p.kubernetes)
		if err != nil {
			return pendingOr(err)
		}
		volumes, err := cluster.ReadVolumes(ctx, p.kubernetes)
		if err != nil {
			return pendingOr(err)
		}
		return "", loss.Refuse(lossesWith(n.Name, n.was.server.DoomedVolumes(), objects, volumes, j.hostsToBe(objects)))
	})
}
