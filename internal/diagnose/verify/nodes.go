package verify

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/health"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// NodesOptions tunes Nodes.
type NodesOptions struct {
	// Expect maps the name of each Node that must exist to its server's ID.
	// Nodes that it lacks are checked too.
	Expect map[string]string
	// FixedOnly leaves out all scaled nodes. Those that are starting or leaving always are, unless they are stuck.
	FixedOnly bool
	// Wait is how long to wait for what may still clear. Zero looks once.
	Wait time.Duration
}

// Nodes checks that every Node is Ready, has been initialised by the cloud
// controller manager, and has the ProviderID of the server that it runs on.
func Nodes(ctx context.Context, target *cluster.Target, options NodesOptions) api.CheckResult {
	return runCheck(ctx, target, api.NodesCheck, options.Wait, func(r *run) (string, error) {
		if err := r.cloud.Require(openstack.Compute); err != nil {
			return "", err
		}
		nova := &inventory{session: r.cloud}
		var ccmFault *pendingFinding
		var ccmRead time.Time
		err := r.await(ctx, func(ctx context.Context) (pending []*pendingFinding, err error) {
			observed := cluster.Observe(ctx, target, cluster.Scope{Kube: true})
			if observed.KubeErr != nil {
				return nil, fmt.Errorf("listing the nodes: %w", observed.KubeErr)
			}
			nodes := slices.DeleteFunc(observed.Nodes, func(node cluster.Node) bool {
				return options.Expect[node.Name] == "" && (node.InFlux() || options.FixedOnly && node.Scaled != nil)
			})
			survey := nodeSurvey{nodes: nodes, expect: options.Expect, region: r.cloud.Region}
			if survey.servers, err = nova.read(ctx, survey.nodes, survey.expect); err != nil {
				return nil, err
			}
			// Initialised nodes need no word on the CCM, nor the right to read kube-system.
			if slices.ContainsFunc(survey.nodes, awaitsCCM) {
				if time.Since(ccmRead) > 5*time.Second {
					if ccmFault, _, err = r.readCCM(ctx); err != nil {
						return nil, err
					}
					ccmRead = time.Now()
				}
				survey.ccm = ccmFault
			}
			r.result.Nodes, pending = survey.diagnose()
			return pending, nil
		})
		return problem.Count(len(r.result.Nodes), "node") + " Ready, with ProviderIDs that match Nova", err
	})
}

// NodesOnce is Nodes without a wait or a report of progress. The error says why the check could not run.
func NodesOnce(ctx context.Context, target *cluster.Target, expect map[string]string) (*api.CheckResult, error) {
	quiet := *target
	quiet.Report = nil
	result := Nodes(ctx, &quiet, NodesOptions{Expect: expect})
	if result.Outcome == api.CheckNotRun {
		return nil, result.Err()
	}
	return &result, nil
}

// awaitsCCM reports whether the CCM has yet to do its work on a registered node.
func awaitsCCM(node cluster.Node) bool {
	return node.Kube.Value.Spec.ProviderID == "" || kube.Uninitialized(node.Kube.Value)
}

// NodeSubject returns the subject of the findings about a node.
func NodeSubject(name string) string { return "node " + name }

// readCCM returns what is wrong with the cloud controller manager, if anything is, and its state.
func (r *run) readCCM(ctx context.Context) (*pendingFinding, *api.CCM, error) {
	state, err := ccm.Status(ctx, r.kube)
	if err != nil {
		return nil, nil, err
	}
	facts := ccm.Facts(state)
	if !state.Installed {
		facts.Leading = cluster.Probe(cluster.CCMLeads(ctx, r.kube, 0))
		err = facts.Leading.Err
	}
	return analyzeCCM(facts), state, err
}

// analyzeCCM gives the health rule's finding the time in which it may clear.
func analyzeCCM(facts cluster.CCM) *pendingFinding {
	finding := health.CCM(facts)
	gracePeriod := untilTimeout
	switch {
	case finding == nil:
		return nil
	case finding.Code == api.NoCCM:
		gracePeriod = noGrace
	case facts.Pods == 0:
		gracePeriod = time.Minute
	case facts.PodProblem != "":
		// On a young cluster a CCM may crash once or twice, until the API server and DNS answer.
		gracePeriod = 30 * time.Second
	}
	return &pendingFinding{*finding, gracePeriod}
}
