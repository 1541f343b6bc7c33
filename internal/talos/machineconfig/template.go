package machineconfig

import (
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"github.com/siderolabs/talos/pkg/machinery/config/types/network"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Template is the config of a pool's workers, for the controller. It lacks the cluster's token and a node's name.
// It is a stored format.
type Template struct {
	Text []byte `json:"text"`
	// JoinKey derives each node's bootstrap token.
	JoinKey []byte `json:"joinKey"`
	// PoolLabels and PoolTaints are those in Text that come from the pool's own fields, and not from patches.
	PoolLabels []string `json:"poolLabels,omitempty"`
	PoolTaints []string `json:"poolTaints,omitempty"`
}

// Registration is what a scaled node's kubelet registers with, in place of its pool's labels and taints.
type Registration struct {
	Labels map[string]string
	// Taints are written as in cluster.yaml.
	Taints []string
}

// NewTemplate returns the template of a worker pool. The same input gives the same bytes.
func NewTemplate(in Input, pool spec.NodePool) (Template, error) {
	if pool.ControlPlane {
		return Template{}, errors.New("a control plane's config holds the CA keys, and so makes no template")
	}
	full, err := ForNode(in, pool, sampleHostname(in.Cluster, pool))
	if err != nil {
		return Template{}, err
	}
	cfg, err := Load(full)
	if err != nil {
		return Template{}, err
	}
	if err := checkVPN(in.Cluster, pool, cfg); err != nil {
		return Template{}, err
	}
	cfg = cfg.Clone() // A loaded config hands out only copies.
	// Of the late parts in this section, a worker reads only the token and those of discovery.
	cluster := cfg.RawV1Alpha1().ClusterConfig
	setLateCluster(cluster, &v1alpha1.ClusterConfig{ClusterSecret: cluster.ClusterSecret, ClusterDiscoveryConfig: cluster.ClusterDiscoveryConfig})
	text, err := encode(cfg)
	return Template{Text: text, JoinKey: joinKey(in.Secrets), PoolLabels: slices.Sorted(maps.Keys(pool.Labels)), PoolTaints: pool.Taints}, err
}

// checkVPN refuses keys that the file keeps out of user data, as the controller has no way to send them later.
func checkVPN(c *spec.Cluster, pool spec.NodePool, cfg config.Provider) error {
	var field, what string
	if i := slices.IndexFunc(cfg.Documents(), mayBeVPN); i >= 0 {
		field, what = pool.Field, "a patch's "+cfg.Documents()[i].Kind()
	}
	//nolint:staticcheck // See setLateNetwork.
	if slices.ContainsFunc(networkOf(cfg.RawV1Alpha1()).NetworkInterfaces, func(d *v1alpha1.Device) bool { return d.DeviceWireguardConfig != nil }) {
		field, what = pool.Field, "a patch's WireGuard key"
	}
	if c.Talos.Tailscale != nil {
		field, what = "talos.tailscale", "the auth key"
	}
	if what == "" || c.Talos.VPNBeforeJoin {
		return nil
	}
	return problem.Usage("%s: the controller would have to put %s into the user data of the workers that it builds", c.Locate(field), what).
		Next("Set talos.vpnBeforeJoin: true to allow that. The cloud's operator can read user data, and it stays with a server for life. " +
			"Or do without autoscale, controller.ownNodePools and repair.")
}

// joinKey tells nothing of the secrets that it comes from. A release must never change it.
func joinKey(bundle *secrets.Bundle) []byte {
	return clusterMAC(bundle, "openstack-talos join key")
}

// TemplateToken returns the bootstrap token of a node that the controller builds.
func TemplateToken(bundle *secrets.Bundle, hostname string) string {
	return Template{JoinKey: joinKey(bundle)}.Token(hostname)
}

// Token returns the bootstrap token of the node with that name.
func (t Template) Token(hostname string) string {
	mac := hmac.New(sha256.New, t.JoinKey)
	mac.Write([]byte(hostname))
	return tokenOf(hostname, mac.Sum(nil))
}

// Load returns the template as a config, for reading the kubelet's settings.
func (t Template) Load() (config.Provider, error) { return Load(t.Text) }

// ForNode returns the config that one node boots with. registration is nil for a fixed node.
func (t Template) ForNode(hostname string, registration *Registration) ([]byte, error) {
	cfg, err := t.Load()
	if err != nil {
		return nil, err
	}
	if !hasRequiredSections(cfg) || cfg.RawV1Alpha1().MachineConfig.MachineKubelet == nil || len(t.JoinKey) == 0 {
		return nil, problem.New("the template is not a worker's whole config").Next("Run `up`.")
	}
	// A loaded config hands out only copies.
	cfg = cfg.Clone()
	main := cfg.RawV1Alpha1()
	main.ClusterConfig.BootstrapToken = t.Token(hostname)
	rename(cfg, hostname)
	if registration != nil {
		t.register(main.MachineConfig, registration)
	}
	if _, err := cfg.Validate(cloudMode{}); err != nil {
		return nil, fmt.Errorf("the config of %s is not valid: %s", hostname, hideIn(oneLine(err), cfg))
	}
	return encode(cfg)
}

// rename replaces the hostname where the layout has it. All else, Tailscale too, takes the name from the host.
//
//nolint:staticcheck // Talos 1.11 knows only the deprecated field.
func rename(cfg config.Provider, hostname string) {
	if fields := networkOf(cfg.RawV1Alpha1()); fields.NetworkHostname != "" {
		fields.NetworkHostname = hostname
	}
	for _, d := range cfg.Documents() {
		if name, ok := d.(*network.HostnameConfigV1Alpha1); ok {
			name.ConfigHostname = hostname
		}
	}
}

// register puts a registration in the place of the pool's labels and taints. It outranks a patch that has the same key.
func (t Template) register(m *v1alpha1.MachineConfig, registration *Registration) {
	labels := map[string]string{}
	maps.Copy(labels, m.MachineNodeLabels)
	maps.DeleteFunc(labels, func(key, _ string) bool { return slices.Contains(t.PoolLabels, key) })
	maps.Copy(labels, registration.Labels)
	for key := range RestrictedLabels(spec.NodePool{Machine: spec.Machine{Labels: registration.Labels}}) {
		delete(labels, key)
	}
	m.MachineNodeLabels = labels
	// Talos labels a Node only once it exists. The flag shows the labels to admission policies, and to Karpenter from the start.
	flagged := m.MachineKubelet.ExtraArgs()["node-labels"]
	for _, key := range slices.Sorted(maps.Keys(registration.Labels)) {
		if value, allowed := labels[key]; allowed {
			flagged = append(flagged, key+"="+value)
		}
	}
	if len(flagged) > 0 {
		args := v1alpha1.Args{}
		maps.Copy(args, m.MachineKubelet.KubeletExtraArgs)
		args["node-labels"] = v1alpha1.NewArgValue(strings.Join(flagged, ","), nil)
		m.MachineKubelet.KubeletExtraArgs = args
	}

	settings := map[string]any{}
	maps.Copy(settings, m.MachineKubelet.KubeletExtraConfig.Object)
	taints, _ := settings[registerWithTaints].([]any)
	for i, taint := range slices.Concat(t.PoolTaints, registration.Taints) {
		entry := taintEntry(taint)
		// A Node cannot register with two taints of one key and effect.
		taints = slices.DeleteFunc(taints, func(item any) bool {
			other, _ := item.(map[string]any)
			return other["key"] == entry["key"] && other["effect"] == entry["effect"]
		})
		if i >= len(t.PoolTaints) {
			taints = append(taints, entry)
		}
	}
	settings[registerWithTaints] = taints
	if len(taints) == 0 {
		delete(settings, registerWithTaints)
	}
	m.MachineKubelet.KubeletExtraConfig.Object = settings
}
