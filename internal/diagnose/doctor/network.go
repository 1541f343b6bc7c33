package doctor

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
)

const runUp = "Run `kubectl openstack-talos up`, which mends it."

// planned is how the cloud differs from the cluster's file.
type planned struct {
	changes  []*graph.Step
	refusals error
}

func (e *collector) probePlan(ctx context.Context) {
	if e.Own == nil || e.Cloud == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, e.CloudTimeout())
	defer cancel()
	var err error
	e.plan.changes, e.plan.refusals, err = e.Own.Plan(ctx)
	e.note(err, areaNetwork)
}

// vitalRule matches the rules without which nodes cannot be reached or cannot join.
var vitalRule = regexp.MustCompile(`\btcp (6443|50000|50001|2379)\b|\ball to `)

// onlyMembers matches a change to a load balancer that a new control plane brings with it.
var onlyMembers = regexp.MustCompile(`^(members of port \d+(, |$))+$`)

// judgePlan reads the plan as a list of what is missing.
func (e *collector) judgePlan(v *verdict) {
	built := e.Own.Observed.Bootstrap().Done
	lacksServers := built && slices.ContainsFunc(e.plan.changes, func(step *graph.Step) bool { return step.Kind == "server" && step.Action == graph.Create })
	var rest []string
	for _, step := range e.plan.changes {
		change := strings.TrimSuffix(fmt.Sprintf("`up` would %s %s: %s", step.Action, step.Title(), step.Detail), ": ")
		switch kind := step.Kind; {
		case step.Action == graph.Delete, kind == "etcd":
		case e.Own.Observed.PublicAddress() == "":
			rest = append(rest, change)
		case kind == "security group rules":
			v.add(finding(PortClosed, "security group "+step.Name, "it lacks rules that the cluster needs", runUp, "missing: "+step.Detail))
			v.pathCut = v.pathCut || vitalRule.MatchString(step.Detail)
			v.etcdCut = v.etcdCut || strings.Contains(step.Detail, "tcp 2379")
			v.noEgress = v.noEgress || strings.Contains(step.Detail, "all to ")
		case kind == "router", kind == "router interface", kind == "network":
			v.cut(finding(NoRoute, "network "+step.Name, "the nodes have no route to the outside", runUp, change))
			v.noEgress = true
		case v.has(LoadBalancerError, LoadBalancerPending) && (kind == "load balancer" || kind == "floating IP association" || kind == "load balancer address"):
		case kind == "load balancer" && lacksServers && onlyMembers.MatchString(step.Detail):
		case kind == "load balancer":
			v.add(finding(LoadBalancerBroken, "load balancer "+step.Name, "it is missing, or not as the file says", runUp, change))
			v.pathCut = v.pathCut || slices.ContainsFunc(e.gates, func(g *gate) bool { return g.broken() != "" || g.balancer == nil })
		case kind == "floating IP association":
			v.cut(finding(FloatingIPDetached, "floating IP of "+step.Name, "it is not attached to its port", runUp))
		case kind == "server" && v.has(NoValidHost, ServerError):
		case kind == "server" && built && len(e.controlPlanes()) == 0:
			v.add(finding(ServerMissing, "cluster "+e.Name, "all its control planes are gone", "Run `talosctl openstack etcd restore FILE`."))
		case kind == "server" && built:
			v.add(finding(ServerMissing, "cluster "+e.Name, "it has fewer servers than the file asks for", runUp, change))
		default:
			rest = append(rest, change)
		}
	}
	if e.plan.refusals != nil {
		for _, refusal := range problem.Split(e.plan.refusals) {
			f := fromError(PlanRefused, "cluster "+e.Name, refusal, "See `kubectl openstack-talos plan`.")
			v.refusals = append(v.refusals, f)
		}
	}
	if len(rest) > 5 {
		rest = append(rest[:4], fmt.Sprintf("and %d more changes", len(rest)-4))
	}
	if !built {
		v.last = new(finding(Unfinished, "cluster "+e.Name, "it is not fully built", "Run `kubectl openstack-talos up`, which goes on from here.", rest...))
	} else if len(rest) > 0 {
		v.last = new(finding(Drift, "cluster "+e.Name, "the cloud differs from the file", runUp, rest...))
	}
}

// judgeBalancers names what Octavia itself calls wrong with the endpoint.
func (e *collector) judgeBalancers(v *verdict) {
	for _, lb := range e.site.balancers {
		if e.Own == nil && !slices.ContainsFunc(e.gates, func(g *gate) bool { return g.balancer != nil && g.balancer.ID == lb.ID }) {
			continue
		}
		subject, status := "load balancer "+lb.Name, fmt.Sprintf("Octavia: %s is %s, %s", lb.ID, lb.ProvisioningStatus, lb.OperatingStatus)
		switch {
		case lb.ProvisioningStatus == "ERROR":
			v.cut(finding(LoadBalancerError, subject, "Octavia has put it into ERROR",
				e.either("Run `kubectl openstack-talos up`, which replaces it.", "Make it anew on the same address.")+" Only the cloud's operator can read why it failed.", status))
		case strings.HasPrefix(lb.ProvisioningStatus, "PENDING_"):
			v.add(finding(LoadBalancerPending, subject, "Octavia has not finished its work on it",
				"A few minutes are usual. After that, only the cloud's operator can free it.", status))
			v.pathCut = v.pathCut || lb.ProvisioningStatus != "PENDING_UPDATE"
		}
	}
}

// broken says what keeps a load balancer from passing the gate's port on, or "".
func (g *gate) broken() string {
	switch {
	case g.balancer == nil || !g.traced:
		return ""
	case !g.balancer.AdminStateUp:
		return "it is disabled"
	case g.listener == nil || !g.listener.AdminStateUp:
		return fmt.Sprintf("it has no enabled listener on port %d", g.port)
	case g.listener.ProvisioningStatus == "ERROR":
		return fmt.Sprintf("its listener on port %d is in ERROR", g.port)
	case len(g.members) == 0:
		return fmt.Sprintf("it has no members for port %d", g.port)
	}
	return ""
}

// judgeSite stands in for the plan on a cluster built elsewhere, and names only what is sure to be wrong.
func (e *collector) judgeSite(v *verdict) {
	for _, g := range e.gates {
		switch {
		case g.floating != nil && g.floating.PortID == "":
			v.cut(finding(FloatingIPDetached, "floating IP "+g.floating.FloatingIP, "it is not attached to any port",
				"Attach it with `openstack floating ip set --port PORT "+g.floating.FloatingIP+"`."))
		case g.router != nil && !g.router.AdminStateUp:
			v.cut(finding(NoRoute, "router "+g.router.Name, "it is disabled", "Run `openstack router set --enable "+g.router.ID+"`."))
			v.noEgress = true
		case g.broken() != "" && !v.has(LoadBalancerError, LoadBalancerPending):
			v.cut(finding(LoadBalancerBroken, "load balancer "+g.balancer.Name, g.broken(), "See `openstack loadbalancer status show "+g.balancer.ID+"`."))
		}
	}
	planes := len(e.controlPlanes())
	for _, m := range e.machines {
		needed := []int{infra.PortTalos}
		for _, g := range e.gates {
			if g.kubernetes && m.controlPlane {
				needed = append(needed, g.backendPort())
			}
		}
		if m.controlPlane && planes < len(e.machines) {
			needed = append(needed, 50001) // trustd
		}
		if m.controlPlane && planes > 1 {
			needed = append(needed, 2379, 2380)
		}
		port := e.site.portAt(m.address, "")
		for _, number := range needed {
			// A node may be reached past its groups, as through KubeSpan or a VPN.
			if port == nil || m.ready && m.talosErr == nil {
				break
			}
			if _, covered := e.site.admitted(port, number); !covered {
				v.etcdCut = v.etcdCut || number == 2380
				v.cut(finding(PortClosed, m.name, fmt.Sprintf("no rule of its security groups admits TCP port %d", number),
					fmt.Sprintf("Run `openstack security group rule create --protocol tcp --dst-port %d --remote-ip CIDR %s`.", number, port.SecurityGroups[0])))
			}
		}
	}
}

// judgeCaller blames the allow-list for connections that vanish on a path with nothing else wrong.
func (e *collector) judgeCaller(v *verdict) {
	if v.pathCut {
		return
	}
	// Without a proxy in front, a control plane that is down drops connections just the same.
	alive := slices.ContainsFunc(e.controlPlanes(), func(m *machine) bool { return m.runs() && strings.Contains(m.console, talosPrefix) })
	for _, g := range e.gates {
		ranges, where := e.allowList(g)
		listed := slices.ContainsFunc(ranges, func(text string) bool {
			prefix, err := netip.ParsePrefix(text)
			return err == nil && prefix.Contains(g.source)
		})
		to, _ := netip.ParseAddr(g.host)
		if !g.dropped || where == "" || listed && (g.exact || to.IsPrivate()) || !g.exact && !g.proxied() && !alive {
			continue
		}
		cause := "this machine's public address is probably outside the allow-list"
		if g.exact {
			cause = fmt.Sprintf("this machine's address, %s, is outside the allow-list", g.source)
		}
		v.cut(finding(CallerNotAllowed, "endpoint "+g.host, cause,
			e.either("Add your address to endpoint.allow and run `kubectl openstack-talos up`", "Add your address to "+where)+", or connect from an allowed network.",
			fmt.Sprintf("port %d does not answer, and is open only to %s in %s", g.port, cmp.Or(problem.List(ranges), "other servers"), where)))
	}
}

// either picks the next step for a cluster with a file, or for one built elsewhere.
func (e *collector) either(own, foreign string) string {
	if e.Own != nil {
		return own
	}
	return foreign
}
