package spec

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"math/bits"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// spareAddresses are taken by the router, DHCP and the endpoint.
const spareAddresses = 3

// network checks the network and the Kubernetes ranges. It must run after pools, whose counts and patches it needs.
func (v validator) network() {
	n, k := &v.c.Network, &v.c.Kubernetes
	v.text("network.existing", n.Existing)
	v.text("network.subnet", n.Subnet)
	v.text("network.external", n.External)
	var subnet netip.Prefix
	if n.Existing != "" {
		const next = "An existing network is never changed. Remove one of the two."
		v.exclude("network.cidr", n.CIDR != "", "network.existing", next)
		v.exclude("network.allocationPools", len(n.AllocationPools) > 0, "network.existing", next)
	} else {
		if n.Subnet != "" {
			v.add("network.subnet", "Name the subnet's network there. For a new subnet, set network.cidr.", "needs network.existing")
		}
		subnet = v.sizedRange("network.cidr", &n.CIDR, "10.0.0.0/24", 8, 29)
	}
	pods := v.sizedRange("kubernetes.podCIDR", &k.PodCIDR, "10.244.0.0/16", 8, 24)
	// The API server refuses a Service range beyond these sizes.
	services := v.sizedRange("kubernetes.serviceCIDR", &k.ServiceCIDR, "10.96.0.0/12", 12, 28)
	v.disjoint("network.cidr", subnet, "kubernetes.podCIDR", pods)
	v.disjoint("network.cidr", subnet, "kubernetes.serviceCIDR", services)
	v.disjoint("kubernetes.podCIDR", pods, "kubernetes.serviceCIDR", services)
	v.nodeCapacity(subnet)
	v.podCapacity(pods)

	for i, server := range n.Nameservers {
		address, err := netip.ParseAddr(server)
		if err != nil {
			v.add(item("network.nameservers", i), "Write an address such as 192.0.2.53.", "%q is not an IP address", truncate(server))
			continue
		}
		n.Nameservers[i] = address.String()
	}
	v.texts("network.nameservers", n.Nameservers)
	for i := range n.Rules {
		v.rule(item("network.rules", i), &n.Rules[i])
	}
}

// sizedRange checks a range that addresses are handed out from.
func (v validator) sizedRange(field string, text *string, fallback string, largest, smallest int) netip.Prefix {
	*text = cmp.Or(*text, fallback)
	prefix := v.prefix(field, text)
	switch {
	case !prefix.IsValid():
	case prefix.Bits() < largest || prefix.Bits() > smallest:
		v.add(field, "The default is "+fallback+".", "%s must be from /%d to /%d in size", prefix, largest, smallest)
	case !prefix.Addr().IsGlobalUnicast():
		v.add(field, "Use a private range such as "+fallback+".", "%s is reserved for other uses", prefix)
	default:
		return prefix
	}
	return netip.Prefix{}
}

// disjoint checks that two ranges do not overlap. It reports the one that the user wrote, not a default.
func (v validator) disjoint(field string, prefix netip.Prefix, otherField string, other netip.Prefix) {
	if _, written := v.source.lines[otherField]; written {
		field, prefix, otherField, other = otherField, other, field, prefix
	}
	if prefix.Overlaps(other) {
		v.add(field, "Nodes, pods and Services each need a range of their own.", "%s overlaps %s, which is %s", prefix, otherField, other)
	}
}

func (v validator) nodeCapacity(subnet netip.Prefix) {
	if !subnet.IsValid() {
		return
	}
	field, room := "network.cidr", 1<<(32-subnet.Bits())-2
	if len(v.c.Network.AllocationPools) > 0 {
		// The router's address lies outside the pools, but counts among the spare ones.
		field, room = "network.allocationPools", v.allocationPools(subnet)+1
	}
	if nodes := v.nodes(); room > 0 && nodes+spareAddresses > room {
		v.add(field, "Use a larger range.", "has room for %d nodes beside the router, DHCP and the endpoint, but the file allows %d",
			max(room-spareAddresses, 0), nodes)
	}
}

// allocationPools returns how many addresses the pools hold, or -1 if one is invalid.
func (v validator) allocationPools(subnet netip.Prefix) int {
	const most = 100
	pools := v.c.Network.AllocationPools
	if len(pools) > most {
		v.add("network.allocationPools", "Join neighbouring ranges.", "%d ranges are more than the limit of %d", len(pools), most)
		return -1
	}
	base := addressToInt(subnet.Addr())
	gateway, broadcast := base+1, base+1<<(32-subnet.Bits())-1
	var spans [][2]int64
	total := 0
	for i, pool := range pools {
		field := item("network.allocationPools", i)
		start, end := v.address(field+".start", pool.Start), v.address(field+".end", pool.End)
		if !start.IsValid() || !end.IsValid() {
			continue
		}
		from, to := addressToInt(start), addressToInt(end)
		switch {
		case from > to:
			v.add(field, "Swap start and end.", "starts at %s, after its end %s", start, end)
		case from <= gateway || to >= broadcast:
			v.add(field, fmt.Sprintf("Start at %s or later, since the router takes the first address, and end before the last.", subnet.Addr().Next().Next()),
				"%s to %s is not within the free addresses of %s", start, end, subnet)
		case slices.ContainsFunc(spans, func(span [2]int64) bool { return from <= span[1] && span[0] <= to }):
			v.add(field, "Join the two.", "overlaps an earlier range")
		default:
			spans = append(spans, [2]int64{from, to})
			total += int(to - from + 1)
		}
	}
	if len(spans) < len(pools) {
		return -1
	}
	return total
}

func addressToInt(address netip.Addr) int64 {
	return int64(binary.BigEndian.Uint32(address.AsSlice()))
}

// podCapacity checks that the pod range has a /24 for each node. A node without one would join and never run a pod.
func (v validator) podCapacity(pods netip.Prefix) {
	// A lenient load may lack the patch that makes room.
	if !pods.IsValid() || v.source.lenient {
		return
	}
	for _, patch := range slices.Concat(v.c.Talos.Patches, v.c.ControlPlane.Patches) {
		if bytes.Contains(patch.YAML, []byte("node-cidr")) {
			return
		}
	}
	if nodes, room := v.nodes(), 1<<(24-pods.Bits()); nodes > room {
		v.add("kubernetes.podCIDR", fmt.Sprintf("Use a /%d, or set the controller manager's node-cidr-mask-size in a patch.", 24-bits.Len(uint(nodes-1))),
			"%s gives a /24 to each of %d nodes, but the file allows %d", pods, room, nodes)
	}
}

func (v validator) rule(field string, r *Rule) {
	choose(v, field+".protocol", &r.Protocol, "tcp", "udp", "sctp", "icmp", "any")
	switch from, to := r.PortRange(); {
	case r.Ports == "":
	case r.Protocol == "icmp" || r.Protocol == "any":
		v.exclude(field+".ports", true, "protocol "+r.Protocol, "Only tcp, udp and sctp have ports.")
	case from < 1 || to < from || to > 65535:
		v.add(field+".ports", "Write 443 or 30000-32767, from 1 to 65535.", "%q is not a port or a range of ports", truncate(r.Ports))
	case from == to:
		r.Ports = strconv.Itoa(from)
	default:
		r.Ports = fmt.Sprintf("%d-%d", from, to)
	}
	if len(r.From) == 0 {
		v.add(field+".from", "List the ranges that may send: 0.0.0.0/0 for anyone, or nodes for the cluster's own.", "is required")
	}
	for i := range r.From {
		if strings.EqualFold(r.From[i], FromNodes) {
			r.From[i] = FromNodes
		} else {
			v.prefix(item(field+".from", i), &r.From[i])
		}
	}
	r.From = unique(r.From)
}

// PortRange returns the first and last port of a valid rule, or 0 and 0 for all ports.
func (r Rule) PortRange() (from, to int) {
	if r.Ports == "" {
		return 0, 0
	}
	first, last, isRange := strings.Cut(r.Ports, "-")
	if !isRange {
		last = first
	}
	from, errFrom := strconv.Atoi(strings.TrimSpace(first))
	to, errTo := strconv.Atoi(strings.TrimSpace(last))
	if errFrom != nil || errTo != nil {
		// A rule that was never validated must not open every port.
		return -1, -1
	}
	return from, to
}
