package reconcile

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
)

const lookupTimeout = 5 * time.Second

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

// host is what a kubeconfig gets. r may be nil.
func (r *DNSRecord) host(address string) string {
	if r != nil && r.InUse {
		return r.Name
	}
	return address
}

// lookUp returns nil without a name or an address. Where no load balancer is in
// front, the Talos endpoints are the control planes, to which the name may lead too.
func (c *Cluster) lookUp(ctx context.Context, address string, talosEndpoints []string) *DNSRecord {
	if c.Spec.Endpoint.DNSName == "" || address == "" {
		return nil
	}
	record := &DNSRecord{Name: c.Spec.Endpoint.DNSName, Type: "A", Address: address}
	if strings.Contains(address, ":") {
		record.Type = "AAAA"
	}
	lookupHost := c.opts.LookupHost
	if lookupHost == nil {
		lookupHost = net.DefaultResolver.LookupHost
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	found, _ := lookupHost(ctx, record.Name) // Whatever the cause, kubectl would fail too.
	record.Found = slices.Sorted(slices.Values(found))
	record.InUse = len(found) > 0 && !slices.ContainsFunc(found, func(other string) bool { return other != address && !slices.Contains(talosEndpoints, other) })
	return record
}

// at returns the endpoint with the URL that users reach it by, if it has an address.
func (e Endpoint) at(address string, record *DNSRecord) Endpoint {
	if address != "" {
		e.URL, e.DNS = "https://"+net.JoinHostPort(record.host(address), strconv.Itoa(infra.PortKubernetes)), record
	}
	return e
}

// locate is at for the address that the cloud holds.
func (c *Cluster) locate(ctx context.Context, e Endpoint, observed *infra.Observed) Endpoint {
	talosEndpoints, _ := observed.TalosAccess()
	return e.at(observed.PublicAddress(), c.lookUp(ctx, observed.PublicAddress(), talosEndpoints))
}
