package adopt

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// CheckRoute refuses a cluster that later commands could not reach. They go by the addresses in the cloud's record,
// where the talosconfig may go by a name, another port or a VPN. t must have the draft's file.
func (d *Draft) CheckRoute(ctx context.Context, t *cluster.Target, r *Running) error {
	route := cluster.Route{Secrets: r.Secrets, Public: d.survey.Addresses.Public.String(), TalosEndpoints: d.survey.TalosEndpoints()}
	t = t.Via(route)
	defer t.Close()
	kubeClient, kubeErr := t.Kube(ctx)
	if kubeErr == nil {
		_, kubeErr = cluster.ListNodes(ctx, kubeClient)
	}
	if kubeErr != nil {
		kubeErr = problem.New("later commands would reach Kubernetes at %s, port 6443, where it does not answer: %w", route.Public, kubeErr).
			Next("Let that address and port through from here, or add --socks5.")
	}
	talosClient, talosErr := t.Talos(ctx)
	if talosErr == nil {
		_, talosErr = talosClient.Endpoint().Version(ctx)
	}
	if talosErr != nil {
		talosErr = problem.New("later commands would reach Talos at %s, where it does not answer: %s", problem.List(route.TalosEndpoints), talos.Reason(talosErr)).
			Next("If the certificate lacks the address, add it to the control planes' machine.certSANs, which restarts nothing. " +
				"Otherwise let port 50000 through from here, or add --socks5.")
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return errors.Join(kubeErr, talosErr)
}

// dnsName returns the endpoint's host if it is a name for that address alone, so that kubeconfigs go on using it.
func dnsName(ctx context.Context, t *cluster.Target, host string, public netip.Addr) string {
	trial := trialFile("any", spec.Endpoint{DNSName: host})
	if trial.Validate() != nil || trial.Endpoint.DNSName != host || !slices.Equal(t.Resolve(ctx, host), []netip.Addr{public}) {
		return ""
	}
	return host
}
