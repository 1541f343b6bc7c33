package health

import (
	"cmp"
	"errors"
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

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

// workloadsUnread keeps a cluster from being called well while its workloads are unknown.
func workloadsUnread(s *cluster.State) []api.Finding {
	err := s.Workloads.Err
	if err == nil || errors.Is(err, cluster.ErrNotAsked) {
		return nil
	}
	return []api.Finding{{Code: api.CouldNotRun, Cause: "its workloads cannot be read: " + err.Error(), Next: "Run it again."}}
}
