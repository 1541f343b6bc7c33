package ccm

import "github.com/openstack-talos/openstack-talos/internal/cluster"

// Facts returns what the health rules know of a CCM. The lease is left to the caller.
func Facts(state *State) cluster.CCM {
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
