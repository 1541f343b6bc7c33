package api

import (
	"fmt"
	"strings"

	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Endpoint is how a cluster's APIs are reached.
type Endpoint struct {
	Mode spec.Mode `json:"mode"`
	// Provider is Octavia's, if there is a load balancer.
	Provider string `json:"provider,omitempty"`
	// Reason says how the mode was chosen.
	Reason string `json:"reason,omitempty"`
	// URL is that of the Kubernetes API, once it has one.
	URL string `json:"url,omitempty"`
	// DNS is set beside the URL if the file has endpoint.dnsName.
	DNS *DNSRecord `json:"dns,omitempty"`
}

// DNSRecord is the record that endpoint.dnsName needs.
type DNSRecord struct {
	Name    string `json:"name"`
	Type    string `json:"type"`
	Address string `json:"address"`
	// Found is what the name resolves to on this machine.
	Found []string `json:"found,omitempty"`
	// InUse says that the name leads to the cluster and nowhere else, so kubeconfigs have it in place of the address.
	InUse bool `json:"inUse"`
}

// Advice says what to do about a record that is not in use.
func (r *DNSRecord) Advice() string {
	state := "does not resolve"
	if len(r.Found) > 0 {
		state = "resolves to " + strings.Join(r.Found, " and ")
	}
	return fmt.Sprintf("%s %s, so make the DNS record `%s. %s %s`", r.Name, state, strings.TrimSuffix(r.Name, "."), r.Type, r.Address)
}
