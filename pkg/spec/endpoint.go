package spec

import (
	"net/netip"
	"strings"
)

// ProviderNone is the Endpoint.Provider that asks for an endpoint without a load balancer.
const ProviderNone = "none"

// OctaviaProvider returns the provider that the file names, or "".
func (e Endpoint) OctaviaProvider() string {
	if e.Provider == ProviderNone {
		return ""
	}
	return e.Provider
}

// KubernetesAllow returns the ranges that may reach the Kubernetes API, or nil for anyone.
func (e Endpoint) KubernetesAllow() []string { return e.allowOr(e.AllowKubernetes) }

// TalosAllow returns the ranges that may reach the Talos API, or nil for anyone.
func (e Endpoint) TalosAllow() []string { return e.allowOr(e.AllowTalos) }

func (e Endpoint) allowOr(own []string) []string {
	if len(own) > 0 {
		return own
	}
	return e.Allow
}

func (v validator) endpoint() {
	e := &v.c.Endpoint
	choose(v, "endpoint.mode", &e.Mode, ModeAuto, ModeLoadBalancer, ModeVIP, ModeDirect)
	v.allow("endpoint.allow", &e.Allow)
	v.allow("endpoint.allowKubernetes", &e.AllowKubernetes)
	v.allow("endpoint.allowTalos", &e.AllowTalos)
	if e.DNSName != "" {
		if _, err := netip.ParseAddr(e.DNSName); err == nil {
			v.add("endpoint.dnsName", "An address goes into endpoint.floatingIP or endpoint.extraSANs.", "%s is an address, not a name", e.DNSName)
		}
		v.host("endpoint.dnsName", &e.DNSName)
	}
	for i, san := range e.ExtraSANs {
		name, wildcard := strings.CutPrefix(san, "*.")
		v.host(item("endpoint.extraSANs", i), &name)
		if wildcard {
			name = "*." + name
		}
		e.ExtraSANs[i] = name
	}
	if e.FloatingIP != "" {
		v.exclude("endpoint.floatingIP", e.Mode == ModeDirect, "mode direct", "That mode uses no floating IPs. Remove one of the two.")
		v.address("endpoint.floatingIP", e.FloatingIP)
	}
	v.loadBalancer(e)
	if e.SOCKS5 != "" {
		const example = "socks5://127.0.0.1:1080"
		if proxy := v.url("endpoint.socks5", e.SOCKS5, example, "socks5", "socks5h"); proxy != nil && proxy.Port() == "" {
			v.add("endpoint.socks5", "Write it as "+example+".", "has no port")
		}
	}
}

func (v validator) loadBalancer(e *Endpoint) {
	const unused = "The endpoint then has no load balancer. Remove one of the two."
	e.Provider = strings.ToLower(e.Provider)
	v.text("endpoint.provider", e.Provider)
	v.exclude("endpoint.provider", e.OctaviaProvider() != "" && e.Mode == ModeVIP, "mode vip", "That mode uses no load balancer. Remove one of the two.")
	v.exclude("endpoint.provider", e.Provider == ProviderNone && e.Mode == ModeLoadBalancer,
		"mode loadBalancer", "That mode needs a load balancer. Remove one of the two.")
	for _, field := range [][2]string{{"endpoint.flavor", e.Flavor}, {"endpoint.zone", e.Zone}} {
		name, value := field[0], field[1]
		v.text(name, value)
		v.exclude(name, value != "" && e.Mode == ModeVIP, "mode vip", unused)
		v.exclude(name, value != "" && e.Provider == ProviderNone, "provider none", unused)
	}
}

func (v validator) allow(field string, ranges *[]string) {
	if *ranges != nil && len(*ranges) == 0 {
		v.add(field, "List the ranges that may connect, or remove the field.", "is empty, which would admit nobody, not even this plugin")
	}
	for i := range *ranges {
		v.prefix(item(field, i), &(*ranges)[i])
	}
	*ranges = unique(*ranges)
}
