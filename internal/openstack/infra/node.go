package infra

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
)

// Node is a port and the server on it. Its name, NAME-POOL-SUFFIX, is that of
// the server, the host and the Kubernetes Node.
type Node struct {
	Name, Zone string
	Pool       *Pool
	// Address is the fixed address, and FloatingIP the node's own, if it has one.
	Address, FloatingIP string
	ServerID            string
	// Status is Nova's, and "" while there is no server.
	Status string
	// PlacedIn is the zone that Nova chose for a server which this run built.
	PlacedIn string

	portID string
	// extraPortIDs follows Pool.Networks.
	extraPortIDs []string
	group        *serverGroup
	// What the observation showed, or nil.
	port   *ports.Port
	server *Server
	// outOfPool control planes are kept out of the load balancer.
	outOfPool bool
	// pinned says that Zone was chosen for the sake of volumes.
	pinned bool
}

// MayAnswer reports whether the node's server runs, or is about to.
func (n *Node) MayAnswer() bool {
	return n.Status == "" || openstack.ServerRuns(n.Status) || n.Status == statusBuild
}

// portName records a node's name and zone before it has a server.
func portName(node, zone string) string {
	if zone == "" {
		return node
	}
	return node + "@" + zone
}

// matchNodes gives each pool its nodes: first those with a server, then free
// ports, then new ones.
func (l *Layout) matchNodes() {
	serversByPool := map[string][]*Server{}
	launched := l.observed.Launched()
	names := map[string]bool{}
	var leaving []*Server
	for _, server := range launched {
		if l.desired.Membership.ToRemove[server.ID] {
			leaving, names[server.NodeName()] = append(leaving, &server), true
		} else {
			serversByPool[server.Pool()] = append(serversByPool[server.Pool()], &server)
		}
	}
	l.claimLeaving(leaving)
	for _, pool := range l.desired.Pools {
		nodes := l.nodesWithServers(pool, serversByPool[pool.Name])
		delete(serversByPool, pool.Name)
		for _, node := range nodes {
			names[node.Name] = true
		}
		if !l.running {
			l.checkPool(pool, nodes)
		}
		l.Nodes = append(l.Nodes, l.fillPool(pool, nodes, names)...)
	}
	for _, pool := range slices.Sorted(maps.Keys(serversByPool)) {
		for _, server := range serversByPool[pool] {
			l.claim(server.ID)
		}
		if !l.running {
			l.refuseEarly("workers", "the pool %q is gone from the file, but has %d servers", pool, len(serversByPool[pool]))
		}
	}
	// A bootstrap that was only begun may have taken effect, and only a control plane could tell.
	if l.observed.Bootstrap().Begun() && !l.desired.Membership.Restoring &&
		!slices.ContainsFunc(launched, isControlPlane) {
		l.refuse(problem.New("all the cluster's control planes are gone, and new ones would start an empty etcd").
			Next("Bring it back from a snapshot with `%s`, or remove it with `down`.", RestoreCommand(l.desired.Spec)))
	}
	l.checkQuorumByZone()
}

func (l *Layout) nodesWithServers(pool *Pool, servers []*Server) []*Node {
	var nodes []*Node
	for _, server := range servers {
		port := l.observed.portOf(server)
		if port != nil && server.NeverRan() && (l.claimed(port.ID) || port.DeviceID != "" && port.DeviceID != server.ID) {
			continue // A duplicate, which can never get the port.
		}
		node := &Node{
			Name: server.NodeName(), Zone: server.metadata(metaZone), Pool: pool, ServerID: l.claim(server.ID), Status: server.Status, server: server, port: port,
		}
		if port == nil || port.DeviceID != server.ID && server.Status == statusActive {
			l.refuse(problem.New("the server %s (%s) has lost its port, and Talos cannot take a new one", node.Name, server.ID).
				Next("Replace it with `talosctl openstack node replace %s`, or delete it and run `up`.", node.Name))
		}
		if port != nil {
			l.claim(port.ID)
		}
		if !openstack.ServerRuns(server.Status) && server.Status != statusBuild {
			l.warn("server %s is %s%s; it may hold data, so it is left as it is", node.Name, server.Status, server.reason())
		}
		nodes = append(nodes, node)
	}
	return nodes
}

// refuseEarly is for servers that cannot be changed yet: without etcd and
// Kubernetes, nothing can tell what they hold.
func (l *Layout) refuseEarly(field, format string, args ...any) {
	l.refuse(problem.New("%s: %s", l.desired.Spec.Locate(field), fmt.Sprintf(format, args...)).
		Next("Servers are changed only once the cluster runs. Undo the edit until `up` has passed, or start anew with `down`."))
}

// refusePatches is refuseEarly for an edit that may not be undone, as an earlier release took patches that this one refuses.
func (l *Layout) refusePatches(field string) {
	if l.desired.Spec.Incomplete() != nil {
		return // What the file means is not known.
	}
	l.refuse(problem.New("%s: this differs from what the nodes were built with", l.desired.Spec.Locate(field)).
		Next("Servers are changed only once the cluster runs. Undo the edit until `up` has passed. " +
			"If that refuses the earlier patches, start anew: run `down`, and then `up`."))
}

// checkPool refuses the edits that would need a server changed or removed.
func (l *Layout) checkPool(pool *Pool, nodes []*Node) {
	if len(nodes) > pool.Count && !pool.ControlPlane {
		l.refuseEarly(pool.Field+".count", "the pool has %d servers, and the file says %d", len(nodes), pool.Count)
	}
	for _, node := range nodes {
		fields := slices.Collect(maps.Keys(pool.Settings))
		for key := range node.server.Metadata {
			if field, ok := strings.CutPrefix(key, metaPrefix+metaSetting); ok {
				fields = append(fields, field)
			}
		}
		for _, field := range pick.Distinct(fields) {
			was, is := node.Setting(field), pool.Settings[field]
			if was == is {
				continue
			}
			if !strings.Contains(field, ".") {
				field = pool.Field + "." + field
			}
			if field == "controlPlane.schedulable" && l.desired.Spec.ControlPlane.Schedulable == nil {
				// The user did not touch it: its default follows from whether there are workers.
				built := !l.desired.Spec.SchedulableControlPlanes()
				l.refuse(problem.New("%s: the control planes were built with %t, and the default is true only without workers", l.desired.Spec.Locate(field), built).
					Next("Set `schedulable: %t` under controlPlane to keep them as they are.", built))
			} else if strings.HasSuffix(field, ".patches") {
				l.refusePatches(field)
			} else if strings.HasPrefix(was, HashedSetting) || strings.HasPrefix(is, HashedSetting) {
				l.refuseEarly(field, "this differs from what the nodes were built with")
			} else {
				l.refuseEarly(field, "the nodes were built with %s, and the file says %s", cmp.Or(was, "nothing set"), cmp.Or(is, "nothing"))
			}
		}
	}
}

// fillPool adds nodes until the pool has its size.
func (l *Layout) fillPool(pool *Pool, nodes []*Node, names map[string]bool) []*Node {
	prefix := l.Owner.Name + "-" + pool.Name + "-"
	free := xslices.Filter(l.observed.Ports, func(port ports.Port) bool {
		name, _, _ := strings.Cut(port.Name, "@")
		suffix, ok := strings.CutPrefix(name, prefix)
		return ok && !strings.Contains(suffix, "-") && portRole(port) == "" && !l.claimed(port.ID) &&
			(port.DeviceID == "" || l.observed.ownsServer(port.DeviceID)) && l.onDesiredSubnet(port)
	})
	perZone := map[string]int{}
	for _, node := range nodes {
		perZone[node.Zone]++
	}
	needed := l.desired.Membership.Zones[pool.Name]
	for len(nodes) < l.desired.Membership.size(pool.Name, pool.Count) {
		// A control plane that joins a running cluster gets traffic once it is healthy.
		node := &Node{Pool: pool, outOfPool: l.running && !l.desired.Membership.Restoring}
		if len(pool.Zones) > 0 {
			node.Zone = slices.MinFunc(pool.Zones, func(a, b string) int { return perZone[a] - perZone[b] })
		}
		if len(free) > 0 {
			node.port, free = &free[0], free[1:]
			l.claim(node.port.ID)
			// Once etcd may have run, a free port's name may be that of a deleted
			// server, which Kubernetes and etcd still know.
			name, zone, _ := strings.Cut(node.port.Name, "@")
			if !l.observed.Bootstrap().Begun() {
				node.Name = name
			}
			// In a pool that names no zones, it is the zone that an interrupted run needed.
			node.pinned = len(pool.Zones) == 0 && zone != "" && l.running && !l.desired.Membership.AnyZone
			if slices.Contains(pool.Zones, zone) && perZone[zone] == perZone[node.Zone] || node.pinned {
				node.Zone = zone
			}
		}
		if len(needed) > 0 {
			node.Zone, node.pinned, needed = needed[0], true, needed[1:]
		}
		for node.Name == "" || names[node.Name] {
			node.Name = prefix + l.desired.NewSuffix()
		}
		names[node.Name] = true
		perZone[node.Zone]++
		nodes = append(nodes, node)
	}
	return nodes
}

// onDesiredSubnet is false for what a run left before the file named another network.
func (l *Layout) onDesiredSubnet(port ports.Port) bool {
	if l.desired.Existing != nil {
		return addressOn(port, l.desired.Existing.SubnetID) != ""
	}
	return l.observed.ownsSubnet(ipv4Of(port).SubnetID)
}

// IsNew reports whether the node's server is made by this run.
func (n *Node) IsNew() bool { return n.server == nil }

// Setting returns a field of cluster.yaml as the node's server was built with it.
func (n *Node) Setting(field string) string { return n.server.Setting(field) }

// checkQuorumByZone warns where control planes are spread over zones, and etcd still hangs on one of them.
func (l *Layout) checkQuorumByZone() {
	controlPlanes := l.ControlPlanes()
	perZone := map[string]int{}
	for _, node := range controlPlanes {
		perZone[node.Zone]++
	}
	if len(controlPlanes) == 1 || perZone[""] > 0 || len(l.desired.Spec.ControlPlane.Zones) < 2 {
		return
	}
	for _, zone := range slices.Sorted(maps.Keys(perZone)) {
		if left := len(controlPlanes) - perZone[zone]; left <= len(controlPlanes)/2 {
			l.warn("the zone %s holds %d of the %d control planes, so losing it stops etcd and the Kubernetes API; "+
				"to outlast the loss of any zone, spread them over three or more controlPlane.zones", zone, perZone[zone], len(controlPlanes))
		}
	}
}
