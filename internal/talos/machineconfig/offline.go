package machineconfig

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Offline returns an Input with throw-away secrets and placeholder addresses, for
// Check and Images before anything exists. No node may boot from it.
func Offline(c *spec.Cluster) (Input, error) {
	// This old contract differs only in an ECDSA key for service accounts, where
	// the RSA key of later ones takes seconds to make.
	bundle, err := secrets.NewBundle(secrets.NewClock(), config.TalosVersion1_6)
	if err != nil {
		return Input{}, err
	}
	subnet, err := netip.ParsePrefix(cmp.Or(c.Network.CIDR, "192.0.2.0/24"))
	if err != nil {
		return Input{}, err
	}
	return Input{
		Cluster: c, Secrets: bundle,
		TalosVersion: cmp.Or(c.Talos.Version, catalog.TalosFor(c.Kubernetes.Version)),
		Endpoint:     subnet.Addr().Next().Next(), NodeSubnet: subnet, SharedVIP: c.Endpoint.Mode == spec.ModeVIP,
		ProjectID: strings.Repeat("0", 32), TailscaleKey: "placeholder",
	}.withVersions(), nil
}

// Check makes the config and user data of one node of each pool, and returns
// all their errors, each once.
func Check(in Input) error {
	var errs []error
	seen := map[string]bool{}
	for _, pool := range in.Cluster.Pools() {
		err := checkPool(in, pool)
		if err == nil {
			continue
		}
		// A shared patch fails alike in every pool.
		if cause, _, _ := strings.Cut(strings.ReplaceAll(err.Error(), "config of "+pool.Field, ""), "\n"); !seen[cause] {
			seen[cause] = true
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func checkPool(in Input, pool spec.NodePool) error {
	hostname := sampleHostname(in.Cluster, pool)
	text, err := ForNode(in, pool, hostname)
	if err != nil {
		return err
	}
	text, err = First(in.Cluster, in.Secrets, hostname, text)
	if err == nil && !pool.ControlPlane && in.Cluster.ControllerBuildsWorkers() {
		// The controller's nodes boot with all that a first config has, and more.
		var template Template
		template, err = NewTemplate(in, pool)
		if err == nil {
			text, err = template.ForNode(hostname, nil)
		}
	}
	if err != nil {
		return err
	}
	if _, err := UserData(text); err != nil {
		return fmt.Errorf("%s: %w", in.Cluster.Locate(pool.Field), err)
	}
	return nil
}

func sampleHostname(c *spec.Cluster, pool spec.NodePool) string {
	return c.Name + "-" + pool.Name + "-x7k2p"
}

// Warnings returns the warnings of Talos's validation for the pools' configs, each with the patch that introduced it.
// It skips a config that cannot be built, which Check reports.
func Warnings(in Input) (warnings []string) {
	for _, pool := range in.Cluster.Pools() {
		if len(Patches(in.Cluster, pool)) == 0 {
			continue
		}
		stages, err := node{in.withVersions(), pool, sampleHostname(in.Cluster, pool)}.stages()
		if err != nil {
			continue
		}
		last := stages[len(stages)-1]
		for _, said := range last.warnings() {
			blamed := introducedBy(stages, func(s stage) bool { return slices.Contains(s.warnings(), said) })
			if warning := fmt.Sprintf("%s: Talos warns: %s", blamed.place, hideIn(said, last.cfg)); !slices.Contains(warnings, warning) {
				warnings = append(warnings, warning)
			}
		}
	}
	return warnings
}

func (s stage) warnings() []string {
	if !hasRequiredSections(s.cfg) {
		return nil
	}
	warnings, _ := s.cfg.Validate(cloudMode{}) // A later patch may fix its errors.
	return warnings
}
