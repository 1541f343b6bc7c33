package health

import (
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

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
