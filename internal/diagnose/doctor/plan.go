package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog/firewall"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

const (
	runUp    = "Run `kubectl openstack-talos up`, which fixes it."
	finishUp = "Run `kubectl openstack-talos up`, which goes on from here."
)

// planned is how the cloud differs from the cluster's file.
type planned struct {
	changes  []*graph.Step
	refusals error
	// launched says that the cluster has a server with an address, and bootstrapped that `up` has started etcd.
	launched, bootstrapped bool
}

func (e *collector) probePlan(ctx context.Context) {
	observed := e.input.Observed
	if observed == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, e.CloudTimeout())
	defer cancel()
	changes, refusals, err := e.input.Plan(ctx)
	e.plan = planned{changes: changes, refusals: refusals, launched: observed.PublicAddress() != "", bootstrapped: observed.Bootstrap().Done}
	e.note(err, areaNetwork)
}

// analyzePlan reads the plan as a list of what is missing. It returns the changes that show no fault as one finding, or nil.
func (a *analysis) analyzePlan() *Finding {
	var rest []string
	for _, step := range a.plan.changes {
		change := strings.TrimSuffix(fmt.Sprintf("`up` would %s %s: %s", step.Action, step.Title(), step.Detail), ": ")
		if step.Action == graph.Delete {
			continue
		}
		if !a.plan.launched || !a.analyzeStep(step, change) {
			rest = append(rest, change)
		}
	}
	if len(rest) > 5 {
		rest = append(rest[:4], fmt.Sprintf("and %d more changes", len(rest)-4))
	}
	switch {
	case !a.plan.bootstrapped:
		return finding(api.Unfinished, "cluster "+a.name, "it is not fully built", finishUp, rest...)
	case len(rest) > 0:
		return finding(api.Drifted, "cluster "+a.name, "the cloud differs from the file", runUp, rest...)
	}
	return nil
}

// analyzeStep reports whether a step is accounted for: by a finding that it adds, or by one that is there.
func (a *analysis) analyzeStep(step *graph.Step, change string) bool {
	balancerStuck := a.has(api.LoadBalancerError, api.LoadBalancerPending)
	switch step.Resource {
	case api.ResourceSecurityGroupRules:
		a.add(finding(api.PortClosed, "security group "+step.Name, "it lacks rules that the cluster needs", runUp, "missing: "+step.Detail))
		missing, _ := step.Effect.(infra.MissingRules)
		// Without these, nodes cannot be reached or cannot join.
		vital := missing.TCP(firewall.PortKubernetes, firewall.PortTalos, firewall.PortTrustd, firewall.PortEtcdClient)
		a.pathCut = a.pathCut || vital || missing.Egress()
		a.etcdCut = a.etcdCut || missing.TCP(firewall.PortEtcdClient)
		a.noEgress = a.noEgress || missing.Egress()
	case api.ResourceRouter, api.ResourceRouterInterface, api.ResourceNetwork:
		a.cut(finding(api.NoRoute, "network "+step.Name, "the nodes have no route to the outside", runUp, change))
		a.noEgress = true
	case api.ResourceLoadBalancerAddress:
		return balancerStuck
	case api.ResourceLoadBalancer:
		// A new control plane brings a change of the members with it.
		if _, onlyMembers := step.Effect.(infra.StaleMembers); balancerStuck || onlyMembers && a.lacksServers() {
			break
		}
		a.add(finding(api.LoadBalancerBroken, "load balancer "+step.Name, "it is missing, or not as the file says", runUp, change))
		a.pathCut = a.pathCut || slices.ContainsFunc(a.paths, func(p *apiPath) bool { return p.broken() != "" || p.balancer == nil })
	case api.ResourceFloatingIPAssociation:
		if !balancerStuck {
			a.cut(finding(api.FloatingIPDetached, "floating IP of "+step.Name, "it is not attached to its port", runUp))
		}
	case api.ResourceServer:
		return a.analyzeMissingServer(change)
	default:
		return false
	}
	return true
}

func (a *analysis) analyzeMissingServer(change string) bool {
	switch {
	case a.has(api.NoValidHost, api.ServerError):
	case !a.plan.bootstrapped:
		return false
	case len(a.controlPlanes()) == 0:
		a.add(finding(api.ServerMissing, "cluster "+a.name, "all its control planes are gone", "Run `"+infra.RestoreCommand(a.Spec)+"`."))
	default:
		a.add(finding(api.ServerMissing, "cluster "+a.name, "it has fewer servers than the file asks for", runUp, change))
	}
	return true
}

func (a *analysis) lacksServers() bool {
	return a.plan.bootstrapped && slices.ContainsFunc(a.plan.changes, func(step *graph.Step) bool {
		return step.Resource == api.ResourceServer && step.Action == graph.Create
	})
}

func (a *analysis) addRefusals() {
	if a.plan.refusals == nil {
		return
	}
	for _, refusal := range problem.Split(a.plan.refusals) {
		a.add(fromError(api.PlanRefused, "cluster "+a.name, refusal, "See `kubectl openstack-talos plan`."))
	}
}
