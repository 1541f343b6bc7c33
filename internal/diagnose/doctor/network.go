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
	"github.com/openstack-talos/openstack-talos/internal/catalog/firewall"
	"github.com/openstack-talos/openstack-talos/pkg/api"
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

// analyzePlan reads the plan as a list of what is missing.
func (e *collector) analyzePlan(a *analysis) {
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
			a.add(finding(api.PortClosed, "security group "+step.Name, "it lacks rules that the cluster needs", runUp, "missing: "+step.Detail))
			a.pathCut = a.pathCut || vitalRule.MatchString(step.Detail)
			a.etcdCut = a.etcdCut || strings.Contains(step.Detail, "tcp 2379")
			a.noEgress = a.noEgress || strings.Contains(step.Detail, "all to ")
		case kind == "router", kind == "router interface", kind == "network":
			a.cut(finding(api.NoRoute, "network "+step.Name, "the nodes have no route to the outside", runUp, change))
			a.noEgress = true
		case a.has(api.LoadBalancerError, api.LoadBalancerPending) && (kind == "load balancer" || kind == "floating IP association" || kind == "load balancer address"):
		case kind == "load balancer" && lacksServers && onlyMembers.MatchString(step.Detail):
		case kind == "load balancer":
			a.add(finding(api.LoadBalancerBroken, "load balancer "+step.Name, "it is missing, or not as the file says", runUp, change))
			a.pathCut = a.pathCut || slices.ContainsFunc(e.paths, func(p *apiPath) bool { return p.broken() != "" || p.balancer == nil })
		case kind == "floating IP association":
			a.cut(finding(api.FloatingIPDetached, "floating IP of "+step.Name, "it is not attached to its port", runUp))
		case kind == "server" && a.has(api.NoValidHost, api.ServerError):
		case kind == "server" && built && len(e.controlPlanes()) == 0:
			a.add(finding(api.ServerMissing, "cluster "+e.Name, "all its control planes are gone", "Run `talosctl openstack etcd restore FILE`."))
		case kind == "server" && built:
			a.add(finding(api.ServerMissing, "cluster "+e.Name, "it has fewer servers than the file asks for", runUp, change))
		default:
			rest = append(rest, change)
		}
	}
	if e.plan.refusals != nil {
		for _, refusal := range problem.Split(e.plan.refusals) {
			f := fromError(api.PlanRefused, "cluster "+e.Name, refusal, "See `kubectl openstack-talos plan`.")
			a.refusals = append(a.refusals, f)
		}
	}
	if len(rest) > 5 {
		rest = append(rest[:4], fmt.Sprintf("and %d more changes", len(rest)-4))
	}
	if !built {
		a.last = new(finding(api.Unfinished, "cluster "+e.Name, "it is not fully built", "Run `kubectl openstack-talos up`, which goes on from here.", rest...))
	} else if len(rest) > 0 {
		a.last = new(finding(api.Drifted, "cluster "+e.Name, "the cloud differs from the file", runUp, rest...))
	}
}

// analyzeBalancers names what Octavia itself calls wrong with the endpoint.
func (e *collector) analyzeBalancers(a *analysis) {
	for _, lb := range e.inventory.balancers {
		if e.Own == nil && !slices.ContainsFunc(e.paths, func(p *apiPath) bool { return p.balancer != nil && p.balancer.ID == lb.ID }) {
			continue
		}
		subject, status := "load balancer "+lb.Name, fmt.Sprintf("Octavia: %s is %s, %s", lb.ID, lb.ProvisioningStatus, lb.OperatingStatus)
		switch {
		case lb.ProvisioningStatus == "ERROR":
			a.cut(finding(api.LoadBalancerError, subject, "Octavia has put it into ERROR",
				e.either("Run `kubectl openstack-talos up`, which replaces it.", "Make it anew on the same address.")+" Only the cloud's operator can read why it failed.", status))
		case strings.HasPrefix(lb.ProvisioningStatus, "PENDING_"):
			a.add(finding(api.LoadBalancerPending, subject, "Octavia has not finished its work on it",
				"A few minutes are usual. After that, only the cloud's operator can free it.", status))
			a.pathCut = a.pathCut || lb.ProvisioningStatus != "PENDING_UPDATE"
		}
	}
}

// broken says what keeps a load balancer from passing the path's port on, or "".
func (p *apiPath) broken() string {
	switch {
	case p.balancer == nil || !p.traced:
		return ""
	case !p.balancer.AdminStateUp:
		return "it is disabled"
	case p.listener == nil || !p.listener.AdminStateUp:
		return fmt.Sprintf("it has no enabled listener on port %d", p.port)
	case p.listener.ProvisioningStatus == "ERROR":
		return fmt.Sprintf("its listener on port %d is in ERROR", p.port)
	case len(p.members) == 0:
		return fmt.Sprintf("it has no members for port %d", p.port)
	}
	return ""
}

// analyzeInventory stands in for the plan on a cluster built elsewhere, and names only what is sure to be wrong.
func (e *collector) analyzeInventory(a *analysis) {
	for _, p := range e.paths {
		switch {
		case p.floating != nil && p.floating.PortID == "":
			a.cut(finding(api.FloatingIPDetached, "floating IP "+p.floating.FloatingIP, "it is not attached to any port",
				"Attach it with `openstack floating ip set --port PORT "+p.floating.FloatingIP+"`."))
		case p.router != nil && !p.router.AdminStateUp:
			a.cut(finding(api.NoRoute, "router "+p.router.Name, "it is disabled", "Run `openstack router set --enable "+p.router.ID+"`."))
			a.noEgress = true
		case p.broken() != "" && !a.has(api.LoadBalancerError, api.LoadBalancerPending):
			a.cut(finding(api.LoadBalancerBroken, "load balancer "+p.balancer.Name, p.broken(), "See `openstack loadbalancer status show "+p.balancer.ID+"`."))
		}
	}
	planes := len(e.controlPlanes())
	for _, m := range e.machines {
		needed := []int{firewall.PortTalos}
		for _, p := range e.paths {
			if p.kubernetes && m.controlPlane {
				needed = append(needed, p.backendPort())
			}
		}
		if m.controlPlane && planes < len(e.machines) {
			needed = append(needed, 50001) // trustd
		}
		if m.controlPlane && planes > 1 {
			needed = append(needed, 2379, 2380)
		}
		port := e.inventory.portAt(m.address, "")
		for _, number := range needed {
			// A node may be reached past its groups, as through KubeSpan or a VPN.
			if port == nil || m.ready && m.talosErr == nil {
				break
			}
			if _, covered := e.inventory.admitted(port, number); !covered {
				a.etcdCut = a.etcdCut || number == 2380
				a.cut(finding(api.PortClosed, m.name, fmt.Sprintf("no rule of its security groups admits TCP port %d", number),
					fmt.Sprintf("Run `openstack security group rule create --protocol tcp --dst-port %d --remote-ip CIDR %s`.", number, port.SecurityGroups[0])))
			}
		}
	}
}

// analyzeCaller blames the allow-list for connections that vanish on a path with nothing else wrong.
func (e *collector) analyzeCaller(a *analysis) {
	if a.pathCut {
		return
	}
	// Without a proxy in front, a control plane that is down drops connections just the same.
	alive := slices.ContainsFunc(e.controlPlanes(), func(m *machine) bool { return m.runs() && strings.Contains(m.console, talosPrefix) })
	for _, p := range e.paths {
		ranges, where := e.allowList(p)
		listed := slices.ContainsFunc(ranges, func(text string) bool {
			prefix, err := netip.ParsePrefix(text)
			return err == nil && prefix.Contains(p.source)
		})
		to, _ := netip.ParseAddr(p.host)
		if !p.dropped || where == "" || listed && (p.exact || to.IsPrivate()) || !p.exact && !p.proxied() && !alive {
			continue
		}
		cause := "this machine's public address is probably outside the allow-list"
		if p.exact {
			cause = fmt.Sprintf("this machine's address, %s, is outside the allow-list", p.source)
		}
		a.cut(finding(api.CallerNotAllowed, "endpoint "+p.host, cause,
			e.either("Add your address to endpoint.allow and run `kubectl openstack-talos up`", "Add your address to "+where)+", or connect from an allowed network.",
			fmt.Sprintf("port %d does not answer, and is open only to %s in %s", p.port, cmp.Or(problem.List(ranges), "other servers"), where)))
	}
}

// either picks the next step for a cluster with a file, or for one built elsewhere.
func (e *collector) either(own, foreign string) string {
	if e.Own != nil {
		return own
	}
	return foreign
}
