package machineconfig

import (
	"bytes"
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/talos/configtree"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// A node that another tool built has a config that we would not generate. The file says how it differs in
// talos.nodePatches. Those lie between the generated config and the other patches, so every later edit reaches the node.

// NodePatches returns a node's own patches in order, and whether talos.nodePatches names it.
func NodePatches(c *spec.Cluster, hostname string) (all []LocatedPatch, named bool) {
	for i, group := range c.Talos.NodePatches {
		if !slices.Contains(group.Nodes, hostname) {
			continue
		}
		named = true
		for j, patch := range group.Patches {
			all = append(all, LocatedPatch{patch, fmt.Sprintf("talos.nodePatches[%d].patches[%d]", i, j)})
		}
	}
	return all, named
}

// adopted returns the config of a node with patches of its own. Its pool's patches have been validated without those.
func (n node) adopted(base config.Provider, own []LocatedPatch) (config.Provider, error) {
	stages := []stage{{base, n.Cluster.Locate(n.pool.Field)}}
	for i, patch := range slices.Concat(own, Patches(n.Cluster, n.pool)) {
		next, err := n.apply(stages[i].cfg, patch)
		if err != nil {
			return nil, err
		}
		if i < len(own) {
			n.followComponents(next.cfg)
		}
		stages = append(stages, next)
	}
	cfg := stages[len(stages)-1].cfg
	if found := n.validateAdopted(base, cfg); found != (violation{}) {
		return nil, found.at(introducedBy(stages, func(s stage) bool { return n.validateAdopted(base, s.cfg) == found }).place)
	}
	return cfg, nil
}

// followComponents keeps a node's own patch from pinning Kubernetes. Its images keep their registry and variant.
func (n node) followComponents(cfg config.Provider) {
	for component, image := range imageFields(cfg.RawV1Alpha1()) {
		repository, version := splitImage(*image)
		if wanted := n.Components[component]; version != "" && wanted != "" && version != wanted {
			tagged, _, _ := strings.Cut(*image, "@")
			_, variant, _ := strings.Cut(strings.TrimPrefix(tagged, repository), version)
			*image = repository + ":v" + wanted + variant
		}
	}
}

// validateAdopted leaves out the checks of what only a new node needs.
func (n node) validateAdopted(base, cfg config.Provider) violation {
	const takeOut = "Take that out of the patch."
	if !hasRequiredSections(cfg) {
		return missingSection
	}
	if cfg.Machine().Type().IsControlPlane() != n.pool.ControlPlane {
		return violation{"changes the machine type of " + n.hostname, takeOut}
	}
	if !slices.EqualFunc(authoritiesOf(base), authoritiesOf(cfg), bytes.Equal) {
		return violation{"changes a certificate authority of " + n.hostname, takeOut}
	}
	if name := cfg.NetworkHostnameConfig(); name != nil && name.Hostname() != "" && !strings.HasPrefix(strings.ToLower(name.Hostname())+".", n.hostname+".") {
		return violation{fmt.Sprintf("gives %s the hostname %q, under which it would register as another Node", n.hostname, name.Hostname()), takeOut}
	}
	if found := n.checkLoads(cfg); found != (violation{}) {
		return found
	}
	return cmp.Or(checkFiles(cfg), n.checkAPIAccess(cfg), n.checkRenders(cfg))
}

func authoritiesOf(cfg config.Provider) (certificates [][]byte) {
	for _, ca := range []*x509.PEMEncodedCertificateAndKey{cfg.Machine().Security().IssuingCA(), cfg.Cluster().IssuingCA()} {
		certificates = append(certificates, cmp.Or(ca, &x509.PEMEncodedCertificateAndKey{}).Crt)
	}
	return certificates
}

// cloudProviderFields are those that `verify-nodes --repair` sets, as a Node needs more than its config for them.
var cloudProviderFields = []string{
	"cluster.externalCloudProvider.enabled", "machine.kubelet.extraArgs.cloud-provider", "cluster.controllerManager.extraArgs.cloud-provider",
}

// likeRunning keeps from an adopted node's config the differences that nobody asked for: in spelling, in
// the certificate names that come from the cloud, and in the cloud provider.
func (n node) likeRunning(text []byte) ([]byte, error) {
	runningText, err := encode(n.Running)
	if err != nil {
		return nil, err
	}
	wanted, running := configtree.Parse(text), configtree.Parse(runningText)
	for _, field := range cloudProviderFields {
		if path := strings.Split(field, "."); running.At(path...) == nil {
			wanted.Set(nil, path...)
		}
	}
	implied := append([]string{n.Endpoint.String(), n.endpointHost()}, n.SANs...)
	for _, path := range [][]string{{"machine", "certSANs"}, {"cluster", "apiServer", "certSANs"}} {
		has, _ := running.At(path...).([]any)
		if names, listed := wanted.At(path...).([]any); listed {
			wanted.Set(slices.DeleteFunc(names, func(name any) bool {
				text, _ := name.(string)
				return slices.Contains(implied, text) && !slices.Contains(has, name) && !slices.Contains(n.Cluster.Endpoint.ExtraSANs, text)
			}), path...)
		}
	}
	wanted.Align(running)
	return wanted.Encode()
}

// endpointHost returns the host of EndpointURL, or "".
func (n node) endpointHost() string {
	parsed, err := url.Parse(n.EndpointURL)
	if err != nil {
		return ""
	}
	return parsed.Hostname()
}

// Tree returns a config as plain values, without our checksum.
func Tree(cfg config.Provider) (configtree.Config, error) {
	text, err := encode(withAnnotation(cfg, keys.Config, ""))
	return configtree.Parse(text), err
}

// ControlPlaneFields lists the fields that no worker reads.
func ControlPlaneFields() []string { return slices.Clone(controlPlaneFields) }

// namesExclusion reports whether a node's own patches decide if load balancers send to it.
func namesExclusion(own []LocatedPatch) bool {
	return slices.ContainsFunc(own, func(p LocatedPatch) bool { return bytes.Contains(p.YAML, []byte(constants.LabelExcludeFromExternalLB)) })
}
