package talos

import (
	"cmp"

	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"go.yaml.in/yaml/v3"
)

// restoreMovedFields copies back into the main document what Talos 1.14 has moved to
// a document of its own, as far as a plan must know it: the versions that must
// not go down, and the ranges and keys that must not change.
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
