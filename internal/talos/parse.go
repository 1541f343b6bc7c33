package talos

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/config"
	document "github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/container"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
)

// partialConfig is a config of which machinery knows only a part.
type partialConfig struct {
	config.Provider
	unknown []string
}

// Unknown names the documents and fields that only Bytes holds.
func (p partialConfig) Unknown() []string { return p.unknown }

// parseConfig reads as much of a node's config as our machinery knows. Bytes
// still gives all of it. If something was left out, the result has a method
// Unknown() []string that names it.
func parseConfig(text []byte) (config.Provider, error) {
	if cfg, err := configloader.NewFromBytes(text); err == nil {
		return cfg, nil
	}
	// The errors of YAML and of machinery may quote a secret.
	unreadable := errors.New("its machine config is of a form that this plugin cannot read")
	roots, err := yamlfile.Split(text)
	if err != nil {
		return nil, unreadable
	}
	var known []document.Document
	var foreign []*yaml.Node
	var unknown []string
	for _, root := range roots {
		if root.Kind != yaml.MappingNode {
			continue
		}
		kept, dropped := knownPart(root)
		if kept == nil {
			foreign = append(foreign, root)
		}
		known, unknown = append(known, kept...), append(unknown, dropped...)
	}
	// Unlike the read-only one, this container hands out its own main document.
	draft, err := container.New(known...)
	if err != nil || draft.RawV1Alpha1() == nil || draft.RawV1Alpha1().MachineConfig == nil {
		return nil, unreadable
	}
	for _, root := range foreign {
		restoreMovedFields(draft.RawV1Alpha1(), root)
	}
	cfg, err := container.NewReadonly(text, known...)
	if err != nil {
		return nil, unreadable
	}
	return partialConfig{cfg, unknown}, nil
}

// knownPart loads the parts of one document that machinery accepts, and returns the paths of the rest.
func knownPart(root *yaml.Node) (kept []document.Document, dropped []string) {
	kind := yamlfile.Text(root, "kind") // The main document has none.
	label := kind
	if name := yamlfile.Text(root, "name"); name != "" {
		label += "(" + name + ")"
	}
	trial := &yaml.Node{Kind: yaml.MappingNode}
	loads := func() bool {
		text, err := yaml.Marshal(trial)
		if err != nil {
			return false
		}
		cfg, err := configloader.NewFromBytes(text)
		if err == nil {
			kept = cfg.Documents()
		}
		return err == nil
	}
	var fields []*yaml.Node
	for pair := range slices.Chunk(root.Content, 2) {
		if slices.Contains([]string{"version", "apiVersion", "kind"}, pair[0].Value) {
			trial.Content = append(trial.Content, pair...)
		} else {
			fields = append(fields, pair...)
		}
	}
	if kind != "" && !loads() {
		return nil, []string{label}
	}
	dropped = addLoadable(trial, fields, label, loads)
	return kept, dropped
}

// addLoadable adds entries to a mapping or list as far as the document still loads, and returns the paths of the rest.
func addLoadable(target *yaml.Node, entries []*yaml.Node, path string, loads func() bool) (dropped []string) {
	step := 1
	if target.Kind == yaml.MappingNode {
		step = 2
	}
	for i := 0; i < len(entries); i += step {
		before := len(target.Content)
		target.Content = append(target.Content, entries[i:i+step]...)
		if loads() {
			continue
		}
		below := path + "[" + strconv.Itoa(i) + "]"
		if step == 2 {
			below = strings.TrimPrefix(path+"."+entries[i].Value, ".")
		}
		value := entries[i+step-1]
		emptied := &yaml.Node{Kind: value.Kind}
		target.Content[len(target.Content)-1] = emptied
		if len(value.Content) > 0 && loads() {
			dropped = append(dropped, addLoadable(emptied, value.Content, below, loads)...)
			continue
		}
		target.Content = target.Content[:before]
		dropped = append(dropped, below)
	}
	return dropped
}

// restoreMovedFields copies settings that Talos 1.14 moved to documents of their own back into the main document. It
// copies only what a plan needs: the versions that must not go down, and the ranges and keys that must not change.
func restoreMovedFields(main *v1alpha1.Config, document *yaml.Node) {
	var moved struct {
		Kind, Image    string
		DNSDomain      string                     `yaml:"dnsDomain"`
		PodSubnets     []string                   `yaml:"podSubnets"`
		ServiceSubnets []string                   `yaml:"serviceSubnets"`
		IssuingCA      struct{ Cert, Key string } `yaml:"issuingCA"`
		AcceptedCAs    []string                   `yaml:"acceptedCAs"`
		Issuer         struct {
			PrivateKey string `yaml:"privateKey"`
		}
	}
	if document.Decode(&moved) != nil {
		return // Another kind has these keys, with other types.
	}
	main.ClusterConfig = cmp.Or(main.ClusterConfig, &v1alpha1.ClusterConfig{})
	cluster := main.ClusterConfig
	ca := &x509.PEMEncodedCertificateAndKey{Crt: []byte(moved.IssuingCA.Cert), Key: []byte(moved.IssuingCA.Key)}
	switch moved.Kind {
	case "KubeletConfig":
		main.MachineConfig.MachineKubelet = &v1alpha1.KubeletConfig{KubeletImage: moved.Image}
	case "KubeAPIServerConfig":
		cluster.APIServerConfig = &v1alpha1.APIServerConfig{ContainerImage: moved.Image}
	case "KubeControllerManagerConfig":
		cluster.ControllerManagerConfig = &v1alpha1.ControllerManagerConfig{ContainerImage: moved.Image}
	case "KubeSchedulerConfig":
		cluster.SchedulerConfig = &v1alpha1.SchedulerConfig{ContainerImage: moved.Image}
	case "KubeProxyConfig":
		cluster.ProxyConfig = &v1alpha1.ProxyConfig{ContainerImage: moved.Image}
	case "KubeNetworkConfig":
		cluster.ClusterNetwork = &v1alpha1.ClusterNetworkConfig{DNSDomain: moved.DNSDomain, PodSubnet: moved.PodSubnets, ServiceSubnet: moved.ServiceSubnets}
	case "KubeAggregatorCAConfig":
		cluster.ClusterAggregatorCA = ca
	case "KubeServiceAccountConfig":
		cluster.ClusterServiceAccount = &x509.PEMEncodedKey{Key: []byte(moved.Issuer.PrivateKey)}
	case "KubeAPIServerCAConfig":
		// A worker has no issuing CA, and accepts the cluster's first.
		if len(ca.Crt) == 0 && len(moved.AcceptedCAs) > 0 {
			ca.Crt, moved.AcceptedCAs = []byte(moved.AcceptedCAs[0]), moved.AcceptedCAs[1:]
		}
		cluster.ClusterCA = ca
		for _, accepted := range moved.AcceptedCAs {
			cluster.ClusterAcceptedCAs = append(cluster.ClusterAcceptedCAs, &x509.PEMEncodedCertificate{Crt: []byte(accepted)})
		}
	}
}
