// Package machineconfig owns the Talos machine config of each node: what the
// cluster file puts into it, the user's patches, and its validation.
package machineconfig

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"net/netip"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"go.yaml.in/yaml/v4"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Input is what the configs of one cluster have in common.
type Input struct {
	// Cluster must have passed Load or Validate.
	Cluster *spec.Cluster
	Secrets *secrets.Bundle
	// Contract is the config layout, which is fixed when the cluster is made.
	// Each of the three falls back on the file and then on the defaults.
	Contract, KubernetesVersion, TalosVersion string
	// Components overrides KubernetesVersion for the parts that it names.
	Components Components
	// Endpoint is the private address at which nodes reach port 6443.
	Endpoint netip.Addr
	// EndpointURL, if set, is what the configs name in place of Endpoint. An adopted cluster keeps its own.
	EndpointURL string
	// SANs are further addresses for both APIs. The endpoint and the file's own names are added.
	SANs       []string
	NodeSubnet netip.Prefix
	// StaticNetworks are those of the pools' further networks that have no DHCP, as the file names them.
	StaticNetworks []string
	// SharedVIP has the control planes hold Endpoint themselves.
	SharedVIP    bool
	ProjectID    string
	TailscaleKey string
	// SkippedPatches holds the fields of patches that a trial leaves out.
	SkippedPatches []string
	// Running is the config that the node has now, or nil. It matters only to one that talos.nodePatches names.
	Running config.Provider
}

func (in Input) withVersions() Input {
	in.TalosVersion = cmp.Or(in.TalosVersion, in.Cluster.Talos.Version, in.Contract, catalog.DefaultTalos)
	in.KubernetesVersion = cmp.Or(in.KubernetesVersion, in.Cluster.Kubernetes.Version, catalog.DefaultKubernetes(in.TalosVersion))
	in.Contract = catalog.Contract(cmp.Or(in.Contract, in.TalosVersion))
	return in
}

func (in Input) check() error {
	switch {
	case in.Secrets == nil || !in.Endpoint.IsValid() || !in.NodeSubnet.IsValid():
		return errors.New("a machine config needs the cluster's secrets, endpoint and subnet")
	case in.Cluster.Kubernetes.ProjectLabel != "" && in.ProjectID == "":
		return fmt.Errorf("%s: the project's ID is not known", in.Cluster.Locate("kubernetes.projectLabel"))
	case in.Cluster.Talos.Tailscale != nil && in.TailscaleKey == "":
		return fmt.Errorf("%s: the auth key is not known", in.Cluster.Locate("talos.tailscale"))
	case catalog.Minor(in.Contract) > catalog.Minor(in.TalosVersion):
		return problem.Usage("%s: Talos %s cannot read this cluster's configs, which have the layout of %s",
			in.Cluster.Locate("talos.version"), in.TalosVersion, in.Contract).Next("Use Talos %s or newer.", in.Contract)
	}
	if err := catalog.Supported(in.TalosVersion, in.KubernetesVersion); err != nil {
		return fmt.Errorf("%s: %w", in.Cluster.Locate("kubernetes.version"), err)
	}
	return nil
}

// ForNode returns the validated machine config of one node. The same input
// gives the same bytes, and it is safe for concurrent use.
func ForNode(in Input, pool spec.NodePool, hostname string) ([]byte, error) {
	cfg, err := build(in, pool, hostname)
	if err != nil {
		return nil, err
	}
	text, err := encode(cfg)
	if _, adopted := NodePatches(in.Cluster, hostname); err == nil && adopted && in.Running != nil {
		text, err = node{in, pool, hostname}.likeRunning(text)
	}
	if err != nil {
		return nil, err
	}
	// The node gets the text, not the value that was validated. The loader's
	// error is dropped because it quotes the config.
	if _, err := configloader.NewFromBytes(text); err != nil {
		return nil, problem.Usage("%s: Talos cannot read back the patched config", in.Cluster.Locate(pool.Field)).
			Next("Look in the patches for a text of several lines that starts with white space.")
	}
	return text, nil
}

func build(in Input, pool spec.NodePool, hostname string) (config.Provider, error) {
	n := node{in.withVersions(), pool, hostname}
	stages, err := n.stages()
	if err != nil {
		return nil, err
	}
	cfg := stages[len(stages)-1].cfg
	own, _ := NodePatches(in.Cluster, hostname)
	if len(own) > 0 {
		if cfg, err = n.adopted(stages[0].cfg, own); err != nil {
			return nil, err
		}
	}
	moveMetadataBlockLast(cfg.RawV1Alpha1())
	n.allowBackups(cfg.RawV1Alpha1().MachineConfig)
	// Without this a cluster with no workers has no load balancer members. It
	// comes last because many patches delete the label too, and Talos refuses
	// to delete what is gone.
	if joinsLoadBalancers(in.Cluster, pool) && !namesExclusion(own) {
		delete(cfg.RawV1Alpha1().MachineConfig.MachineNodeLabels, constants.LabelExcludeFromExternalLB)
	}
	return cfg, nil
}

// encode writes a config as YAML. It uses machinery's YAML library with an indentation of two: with machinery's four,
// a text in a list that starts with a blank cannot be read back.
func encode(cfg config.Provider) ([]byte, error) {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	for _, document := range cfg.Documents() {
		if err := encoder.Encode(document); err != nil {
			return nil, err
		}
	}
	err := encoder.Close()
	return text.Bytes(), err
}

// maxUserData is Nova's limit on the base64 text.
const maxUserData = 65535

// UserData compresses a machine config, as Talos accepts it. The result is not
// yet in base64.
func UserData(config []byte) ([]byte, error) {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, err := writer.Write(config)
	if err := errors.Join(err, writer.Close()); err != nil {
		return nil, err
	}
	if size := base64.StdEncoding.EncodedLen(packed.Len()); size > maxUserData {
		return nil, problem.Usage("the machine config takes %d bytes as compressed user data, and Nova's limit is %d", size, maxUserData).
			Next("Take large files and inline manifests out of the patches. Serve manifests by URL in cluster.extraManifests, or apply them after `up`.")
	}
	return packed.Bytes(), nil
}

// joinsLoadBalancers reports whether a pool of control planes should take the traffic of Services' load balancers.
func joinsLoadBalancers(c *spec.Cluster, pool spec.NodePool) bool {
	_, excluded := pool.Labels[constants.LabelExcludeFromExternalLB]
	return pool.ControlPlane && !excluded && c.SchedulableControlPlanes()
}
