package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/internal/store/userconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Configs are a cluster's administrator configs. They hold private keys.
type Configs struct {
	Kubeconfig, Talosconfig []byte
	// These two were in the state folder before, and may be of other CAs.
	formerKubeconfig, formerTalosconfig []byte
	// DNS is what was found of endpoint.dnsName.
	DNS *api.DNSRecord
}

func (t *Target) accessTo(bundle *secrets.Bundle, host string) userconfig.Cluster {
	return userconfig.Cluster{Name: t.Spec.Name, ID: state.ClusterID(t.Spec.Name, bundle), Secrets: bundle, KubernetesHost: host, SOCKS5: t.Spec.Endpoint.SOCKS5}
}

// UserAccess is accessTo for the configs that users get, which are marked as that folder's cluster's.
func (t *Target) UserAccess(folder *state.Store, host string) userconfig.Cluster {
	to := t.accessTo(folder.Secrets, host)
	to.ProjectID, to.Region = folder.ProjectID, folder.Region
	// An adopted API server's certificate may lack the address, and every one has this name.
	if t.Spec.Adopted && host != t.Spec.Endpoint.DNSName {
		to.KubernetesName = "kubernetes"
	}
	return to
}

// Serves reports whether a connection, made from that entry of a kubeconfig or from nil, is to the file's cluster.
func (t *Target) Serves(ctx context.Context, config *rest.Config, entry *clientcmdapi.Cluster) (bool, error) {
	folder, err := t.Store(ctx)
	return folder != nil && t.UserAccess(folder, "").Serves(config, entry), err
}

// WriteConfigs keeps the folder's certificates while they are good, and renews them otherwise.
func (t *Target) WriteConfigs(ctx context.Context, folder *state.Store, address string, endpoints []string, node string) (Configs, error) {
	configs := Configs{DNS: t.LookUp(ctx, address, endpoints)}
	to := t.UserAccess(folder, Host(configs.DNS, address))
	to.TalosEndpoints, to.TalosNodes = endpoints, []string{node}
	oldKube, err1 := folder.Read(state.Kubeconfig)
	oldTalos, err2 := folder.Read(state.Talosconfig)
	if err := errors.Join(err1, err2); err != nil {
		return configs, err
	}
	configs.formerKubeconfig, configs.formerTalosconfig = oldKube, oldTalos
	configs.Kubeconfig, err1 = userconfig.Kubeconfig(to, oldKube, time.Now())
	configs.Talosconfig, err2 = userconfig.Talosconfig(to, oldTalos, time.Now())
	if err := errors.Join(err1, err2); err != nil {
		return configs, err
	}
	return configs, errors.Join(folder.Write(state.Kubeconfig, configs.Kubeconfig), folder.Write(state.Talosconfig, configs.Talosconfig))
}

// MergeKubeconfig puts the administrator's context into the file at path, or where kubectl would.
func (c Configs) MergeKubeconfig(path string, use bool) (userconfig.Merged, error) {
	if err := userconfig.FollowKubeconfig(path, c.formerKubeconfig, c.Kubeconfig); err != nil {
		return userconfig.Merged{}, err
	}
	return userconfig.MergeKubeconfig(path, c.Kubeconfig, use)
}

// MergeTalosconfig is MergeKubeconfig for talosctl.
func (c Configs) MergeTalosconfig(path string, use bool) (userconfig.Merged, error) {
	if err := userconfig.FollowTalosconfig(path, c.formerTalosconfig, c.Talosconfig); err != nil {
		return userconfig.Merged{}, err
	}
	return userconfig.MergeTalosconfig(path, c.Talosconfig, use)
}
