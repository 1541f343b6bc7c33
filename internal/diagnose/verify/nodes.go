package verify

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// NodesOptions tunes Nodes.
type NodesOptions struct {
	// Expect maps the name of each Node that must exist to its server's ID.
	// Nodes that it lacks are checked too.
	Expect map[string]string
	// Wait is how long to wait for what may still mend itself. Zero looks once.
	Wait time.Duration
}

// Nodes checks that every Node is Ready, has been initialised by the cloud
// controller manager, and has the ProviderID of the server that it runs on.
func Nodes(ctx context.Context, target *cluster.Target, options NodesOptions) api.CheckResult {
	return runCheck(ctx, target, api.NodesCheck, options.Wait, func(r *run, result *api.CheckResult) {
		if err := r.cloud.Require(openstack.Compute); err != nil {
			conclude(result, nil, err)
			return
		}
		nova := &inventory{session: r.cloud}
		var manager ccmState
		var managerRead time.Time
		look := func(ctx context.Context) ([]*pendingFinding, error) {
			observed := cluster.Observe(ctx, target, cluster.Scope{Kube: true})
			err := observed.KubeErr
			if err != nil {
				return nil, fmt.Errorf("listing the nodes: %w", err)
			}
			survey := nodeSurvey{nodes: observed.Nodes, expect: options.Expect, region: r.cloud.Region}
			if survey.servers, err = nova.read(ctx, survey.nodes, survey.expect); err != nil {
				return nil, err
			}
			// Sound nodes need no word on the CCM, nor the right to read kube-system.
			if slices.ContainsFunc(survey.nodes, awaitsCCM) {
				if time.Since(managerRead) > 5*time.Second {
					if manager, err = readCCM(ctx, r.kube); err != nil {
						return nil, err
					}
					managerRead = time.Now()
				}
				survey.ccm = manager.fault
			}
			var pending []*pendingFinding
			result.Nodes, pending = survey.diagnose()
			return pending, nil
		}
		findings, err := pollFindings(ctx, r.task, r.deadline, look)
		if err != nil || len(findings) > 0 {
			conclude(result, findings, err)
			return
		}
		result.Outcome = api.CheckPassed
		result.Summary = problem.Count(len(result.Nodes), "node") + " Ready, with ProviderIDs that match Nova"
	})
}

// awaitsCCM reports whether the CCM has yet to do its work on a registered node.
func awaitsCCM(node cluster.Node) bool {
	return node.Kube.Value.Spec.ProviderID == "" || kube.Uninitialized(node.Kube.Value)
}

// NodeSubject returns the subject of the findings about a node.
func NodeSubject(name string) string { return "node " + name }
