package verify

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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

// NodeEvidence is a Node beside the server that it runs on.
type NodeEvidence struct {
	Name       string `json:"name"`
	ProviderID string `json:"providerID"`
	// ServerID is the server found to be this Node, whatever ProviderID claims.
	ServerID     string `json:"serverID,omitempty"`
	ServerName   string `json:"serverName,omitempty"`
	ServerStatus string `json:"serverStatus,omitempty"`
	Address      string `json:"address,omitempty"`
	Zone         string `json:"zone,omitempty"`
	Ready        bool   `json:"ready"`
	// Code is what is wrong with this Node, if anything is.
	Code api.Code `json:"code,omitempty"`
}

// Nodes checks that every Node is Ready, has been initialised by the cloud
// controller manager, and has the ProviderID of the server that it runs on.
func Nodes(ctx context.Context, target *cluster.Target, options NodesOptions) Result {
	return runCheck(ctx, target, NodesCheck, options.Wait, func(r *run, result *Result) {
		if err := r.cloud.Require(openstack.Compute); err != nil {
			result.conclude(nil, err)
			return
		}
		nova := &inventory{session: r.cloud}
		var manager ccmState
		var managerRead time.Time
		look := func(ctx context.Context) ([]*pendingFinding, error) {
			list, err := r.kube.Clientset.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
			if err != nil {
				return nil, fmt.Errorf("listing the nodes: %w", err)
			}
			state := nodeSurvey{nodes: list.Items, expect: options.Expect, region: r.cloud.Region}
			if state.servers, err = nova.read(ctx, state.nodes, state.expect); err != nil {
				return nil, err
			}
			// Sound nodes need no word on the CCM, nor the right to read kube-system.
			if slices.ContainsFunc(state.nodes, func(n corev1.Node) bool { return n.Spec.ProviderID == "" || kube.Uninitialized(&n) }) {
				if time.Since(managerRead) > 5*time.Second {
					if manager, err = readCCM(ctx, r.kube); err != nil {
						return nil, err
					}
					managerRead = time.Now()
				}
				state.ccm = manager.fault
			}
			var pending []*pendingFinding
			result.Nodes, pending = state.diagnose()
			return pending, nil
		}
		findings, err := pollFindings(ctx, r.task, r.deadline, look)
		if err != nil || len(findings) > 0 {
			result.conclude(findings, err)
			return
		}
		result.Outcome = Passed
		result.Summary = count(len(result.Nodes), "node") + " Ready, with ProviderIDs that match Nova"
	})
}

// unready returns why a Node is not Ready, or "" if it is.
func unready(node *corev1.Node) string {
	for _, condition := range node.Status.Conditions {
		switch {
		case condition.Type != corev1.NodeReady:
		case condition.Status == corev1.ConditionTrue:
			return ""
		case condition.Message != "":
			return condition.Message
		}
	}
	return "its kubelet gives no reason"
}

// ownAddresses returns the addresses of a Node, and whether the kubelet itself
// stated them. Those in the status may be the CCM's copy from the wrong server.
func ownAddresses(node *corev1.Node) (addresses []string, stated bool) {
	if provided := node.Annotations["alpha.kubernetes.io/provided-node-ip"]; provided != "" {
		return strings.Split(provided, ","), true
	}
	for _, address := range node.Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			addresses = append(addresses, address.Address)
		}
	}
	return addresses, node.Spec.ProviderID == ""
}
