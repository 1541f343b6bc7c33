package health

import (
	"cmp"
	"errors"
	"slices"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// CCM returns what is wrong with a cloud controller manager, or nil. A ready pod is not enough:
// without a probe, one that cannot log in looks ready between its crashes. A lease that was not read is not judged.
func CCM(ccm cluster.CCM) *api.Finding {
	finding := &api.Finding{
		Code: api.CCMFailing, Subject: cluster.PartCCM,
		Next: "Run `kubectl openstack-talos ccm status`, fix the cause, and run `ccm install` again.",
	}
	switch {
	case ccm.Workload == "" && ccm.Leading.Value:
		return nil // It runs outside the cluster.
	case ccm.Workload == "":
		finding.Code = api.NoCCM
		finding.Cause = "none is installed, so nothing sets ProviderIDs or makes load balancers"
		finding.Next = "Run `kubectl openstack-talos ccm install`. Do not remove the nodes' uninitialized taint by hand."
	case ccm.Ready > 0 && (ccm.Leading.Value || ccm.Leading.Err != nil):
		return nil
	case ccm.Ready > 0:
		finding.Cause = "it runs, but does not renew the lease kube-system/cloud-controller-manager"
		finding.Next = "Read its log, and see that leader election is on."
	case ccm.Pods == 0:
		finding.Cause = ccm.Workload + " has no pods"
	case ccm.PodProblem != "":
		finding.Cause = ccm.PodProblem
	default:
		finding.Cause = "no pod of " + ccm.Workload + " is ready yet"
	}
	return finding
}

func ccmDown(s *cluster.State) []api.Finding {
	finding := CCM(s.CCM.Value)
	if s.CCM.Err != nil || finding == nil {
		return nil
	}
	return []api.Finding{*finding}
}

// noProviderID finds a Node that the CCM has not matched to its server.
func noProviderID(_ *cluster.State, node *cluster.Node) *api.Finding {
	if node.Kube.Value == nil || node.Kube.Value.Spec.ProviderID != "" {
		return nil
	}
	return &api.Finding{Code: api.Uninitialized, Subject: node.Name, Cause: "it has no ProviderID", Next: "`verify` looks for the cause."}
}

func credentialRefused(s *cluster.State) []api.Finding {
	if !s.CredentialRefused {
		return nil
	}
	return []api.Finding{{Code: api.CredentialRevoked, Cause: "Keystone refuses the cluster's credential", Next: "Run `up` with a login that works."}}
}

// workloadsNotReady finds the workloads of the cluster's own parts that lack pods.
func workloadsNotReady(s *cluster.State) []api.Finding {
	var findings []api.Finding
	for _, workload := range s.Workloads.Value {
		if workload.Pending != "" {
			findings = append(findings, api.Finding{
				Code: api.WorkloadNotReady, Subject: workload.Part, Cause: workload.Pending,
				Next: "Look at `kubectl get pods,events -n " + workload.Namespace + "`.",
			})
		}
	}
	slices.SortFunc(findings, func(a, b api.Finding) int { return cmp.Compare(a.String(), b.String()) })
	return findings
}

// workloadsUnread keeps a cluster from being called healthy while its workloads are unknown.
func workloadsUnread(s *cluster.State) []api.Finding {
	err := s.Workloads.Err
	if err == nil || errors.Is(err, cluster.ErrNotAsked) {
		return nil
	}
	return []api.Finding{{Code: api.CouldNotRun, Cause: "its workloads cannot be read: " + err.Error(), Next: "Run it again."}}
}

// endpointInError finds the endpoint's load balancer, or a part of it, in ERROR.
func endpointInError(s *cluster.State) []api.Finding {
	if s.Cloud.Err != nil {
		return nil
	}
	var causes []string
	for _, balancer := range s.Cloud.Value.LoadBalancers {
		if balancer.ProvisioningStatus == "ERROR" {
			causes = append(causes, "the endpoint's load balancer is in ERROR")
		}
	}
	for _, part := range s.Cloud.Value.FailedParts() {
		causes = append(causes, "the "+part+" of the endpoint's load balancer is in ERROR; `up` makes it anew")
	}
	return xslices.Map(causes, func(cause string) api.Finding {
		return api.Finding{Code: api.LoadBalancerError, Cause: cause, Next: "Run `up`."}
	})
}
