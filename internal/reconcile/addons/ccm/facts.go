package ccm

import (
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Facts returns what the health rules know of a CCM. The lease is left to the caller.
func Facts(state *api.CCM) cluster.CCM {
	facts := cluster.CCM{Workload: state.Workload, Pods: len(state.Pods), Ready: state.Ready}
	facts.Leading.Err = cluster.ErrNotAsked
	for _, pod := range state.Pods {
		if pod.Problem != "" {
			facts.PodProblem = "pod " + pod.Name + " " + pod.Problem
			break
		}
	}
	return facts
}
