package cluster

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/catalog/firewall"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

const lookupTimeout = 5 * time.Second

// LookUp returns nil without a name or an address. Where no load balancer is in
// front, the Talos endpoints are the control planes, to which the name may lead too.
func (t *Target) LookUp(ctx context.Context, address string, talosEndpoints []string) *api.DNSRecord {
	if t.Spec.Endpoint.DNSName == "" || address == "" {
		return nil
	}
	record := &api.DNSRecord{Name: t.Spec.Endpoint.DNSName, Type: "A", Address: address}
	if strings.Contains(address, ":") {
		record.Type = "AAAA"
	}
	found := t.lookupHost(ctx, record.Name)
	record.Found = slices.Sorted(slices.Values(found))
	record.InUse = len(found) > 0 && !slices.ContainsFunc(found, func(other string) bool { return other != address && !slices.Contains(talosEndpoints, other) })
	return record
}

func (t *Target) lookupHost(ctx context.Context, name string) []string {
	lookupHost := t.Options.LookupHost
	if lookupHost == nil {
		lookupHost = net.DefaultResolver.LookupHost
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	found, _ := lookupHost(ctx, name) // Whatever the cause, kubectl would fail too.
	return found
}

// Resolve returns the addresses of hosts, each of which is a name or an address. A name that does not resolve has none.
func (t *Target) Resolve(ctx context.Context, hosts ...string) (addresses []netip.Addr) {
	for _, host := range hosts {
		found := []string{host}
		if _, err := netip.ParseAddr(host); err != nil {
			found = slices.Sorted(slices.Values(t.lookupHost(ctx, host)))
		}
		for _, text := range found {
			if address, err := netip.ParseAddr(text); err == nil {
				addresses = append(addresses, address)
			}
		}
	}
	return addresses
}

// Locate is EndpointAt for the address that the cloud holds.
func (t *Target) Locate(ctx context.Context, e api.Endpoint, observed *infra.Observed) api.Endpoint {
	talosEndpoints, _ := observed.TalosAccess()
	return EndpointAt(e, observed.PublicAddress(), t.LookUp(ctx, observed.PublicAddress(), talosEndpoints))
}

// Host returns the record's name while that leads to the cluster, and else the address. The record may be nil.
func Host(record *api.DNSRecord, address string) string {
	if record != nil && record.InUse {
		return record.Name
	}
	return address
}

// EndpointAt returns the endpoint with the URL that users reach it by, if it has an address.
func EndpointAt(endpoint api.Endpoint, address string, record *api.DNSRecord) api.Endpoint {
	if address != "" {
		endpoint.URL = "https://" + net.JoinHostPort(Host(record, address), strconv.Itoa(firewall.PortKubernetes))
		endpoint.DNS = record
	}
	return endpoint
}
