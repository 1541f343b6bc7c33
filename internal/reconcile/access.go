package reconcile

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/internal/store/userconfig"
	"github.com/openstack-talos/openstack-talos/internal/talos"
)

func (c *Cluster) accessTo(bundle *secrets.Bundle, host string) userconfig.Cluster {
	return userconfig.Cluster{Name: c.Spec.Name, ID: state.ClusterID(c.Spec.Name, bundle), Secrets: bundle, KubernetesHost: host, SOCKS5: c.Spec.Endpoint.SOCKS5}
}

// accessOf is accessTo for the configs that users get, which are marked as that folder's cluster's.
func (c *Cluster) accessOf(folder *state.Store, host string) userconfig.Cluster {
	to := c.accessTo(folder.Secrets, host)
	to.ProjectID, to.Region = folder.ProjectID, folder.Region
	return to
}

// kube goes by address, as the user cannot point a DNS name at one that did not exist a minute ago.
func (c *Cluster) kube(bundle *secrets.Bundle, address string) (*kube.Client, error) {
	config, err := userconfig.Kubeconfig(c.accessTo(bundle, address), nil, time.Now())
	if err != nil {
		return nil, err
	}
	// As for Talos, a name that every API server has.
	return kube.FromKubeconfigAs(config, "kubernetes")
}

// talos knows the nodes by the private endpoint, which their certificates name for
// good. A floating IP that was allocated anew is added to them only through this connection.
func (c *Cluster) talos(ctx context.Context, bundle *secrets.Bundle, endpoints []string, private string) (*talos.Client, error) {
	if len(endpoints) == 0 {
		return nil, problem.New("no control plane has an address at which its Talos API can be reached").Next("Attach their floating IPs again.")
	}
	to := c.accessTo(bundle, "")
	to.TalosEndpoints = endpoints
	config, err := userconfig.Talosconfig(to, nil, time.Now())
	if err != nil {
		return nil, err
	}
	return talos.Connect(ctx, talos.Options{Talosconfig: config, ServerName: private, Dial: c.Dial})
}

// Configs are a cluster's administrator configs. They hold private keys.
type Configs struct {
	Kubeconfig, Talosconfig []byte
	// These two were in the state folder before, and may be of other CAs.
	formerKubeconfig, formerTalosconfig []byte
	// dns is what was found of endpoint.dnsName.
	dns *DNSRecord
}

// configs keeps the folder's certificates while they are good, and renews them otherwise.
func (c *Cluster) configs(ctx context.Context, folder *state.Store, address string, endpoints []string, node string) (Configs, error) {
	configs := Configs{dns: c.lookUp(ctx, address, endpoints)}
	to := c.accessOf(folder, configs.dns.host(address))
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

func (r *run) writeAccess(ctx context.Context, task *progress.Task) (err error) {
	controlPlanes := r.layout.ControlPlanes()
	if len(controlPlanes) == 0 {
		return errors.New("the cluster has no control plane")
	}
	// In the order in which the next run will see them, so that it changes no file.
	slices.SortFunc(controlPlanes, func(a, b *infra.Node) int { return cmp.Compare(a.Name, b.Name) })
	r.configs, err = r.Cluster.configs(ctx, r.folder, r.layout.Addresses().Public.String(), r.layout.TalosEndpoints(controlPlanes), controlPlanes[0].Address)
	task.Result("in %s", r.folder.Dir)
	return err
}

// mergeAccess waits for a cluster that answers, so that a failed run leaves the
// user's current context alone. A file that cannot be merged into fails nothing.
func (r *run) mergeAccess(result *UpResult) {
	result.Kubeconfig, result.Talosconfig = r.folder.Path(state.Kubeconfig), r.folder.Path(state.Talosconfig)
	if r.opts.NoMerge {
		return
	}
	use := !r.opts.KeepContext
	if merged, err := r.configs.MergeKubeconfig(r.Cluster.opts.Kubeconfig, use); err != nil {
		r.report.Warn("your kubeconfig is as it was; use %s: %v", result.Kubeconfig, err)
	} else {
		result.Context = merged.Context
	}
	if merged, err := r.configs.mergeTalosconfig(r.Cluster.opts.Talosconfig, use); err != nil {
		r.report.Warn("your talosconfig is as it was; use %s: %v", result.Talosconfig, err)
	} else {
		result.TalosContext = merged.Context
	}
}

// removeAccess takes the folder's cluster out of the user's files. One that cannot be changed fails nothing.
func (c *Cluster) removeAccess(folder *state.Store) {
	remove := func(name, path string, from func(string, userconfig.Cluster, []byte) ([]string, error)) {
		last, err := folder.Read(name)
		if err == nil {
			_, err = from(path, c.accessOf(folder, ""), last)
		}
		if err != nil {
			c.report.Warn("your %s is as it was: %v", name, err)
		}
	}
	remove(state.Kubeconfig, c.opts.Kubeconfig, userconfig.RemoveKubeconfig)
	remove(state.Talosconfig, c.opts.Talosconfig, userconfig.RemoveTalosconfig)
}

// Serves reports whether a connection, made from that entry of a kubeconfig or from nil, is to the file's cluster.
func (c *Cluster) Serves(config *rest.Config, entry *clientcmdapi.Cluster) (bool, error) {
	folder, err := c.Folder()
	return folder != nil && c.accessOf(folder, "").Serves(config, entry), err
}

// existing returns the folder and the cloud's side of a cluster that has servers.
func (c *Cluster) existing(ctx context.Context) (*state.Store, *infra.Observed, error) {
	folder, err := c.Folder()
	if err != nil {
		return nil, nil, err
	}
	if folder == nil {
		return nil, nil, problem.New("the cluster %s has no state folder at %s", c.Spec.Name, c.dir).Next("Build it with `up`, or point --state-dir at its folder.")
	}
	project, err := c.project(ctx, folder)
	if err != nil {
		return nil, nil, err
	}
	observed, err := infra.Observe(ctx, project)
	if err == nil && observed.PublicAddress() == "" {
		next := "Build it with `up`."
		if observed.Bootstrap().Done {
			next = "Bring it back from a snapshot with `talosctl openstack etcd restore FILE`, or remove it with `down`."
		}
		err = problem.New("the cluster %s has no servers", c.Spec.Name).Next("%s", next)
	}
	return folder, observed, err
}

// Configs returns the administrator's configs, and brings those in the state folder up to date.
func (c *Cluster) Configs(ctx context.Context) (Configs, error) {
	folder, observed, err := c.existing(ctx)
	if err != nil {
		return Configs{}, err
	}
	endpoints, node := observed.TalosAccess()
	return c.configs(ctx, folder, observed.PublicAddress(), endpoints, node)
}

// Kube connects to the file's cluster.
func (c *Cluster) Kube(ctx context.Context) (*kube.Client, error) {
	folder, observed, err := c.existing(ctx)
	if err != nil {
		return nil, err
	}
	return c.kube(folder.Secrets, observed.PublicAddress())
}

// ExpectedNodes maps the name of each Node that the cluster should have to its server's ID.
func (c *Cluster) ExpectedNodes(ctx context.Context) (map[string]string, error) {
	_, observed, err := c.existing(ctx)
	if err != nil {
		return nil, err
	}
	return expectedNodes(observed.Launched()), nil
}

// MachineConfig returns the config that a node runs with. It holds the cluster's secrets.
func (c *Cluster) MachineConfig(ctx context.Context, name string) ([]byte, error) {
	folder, observed, err := c.existing(ctx)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, server := range observed.Launched() {
		if names = append(names, server.NodeName()); server.NodeName() != name {
			continue
		}
		endpoints, _ := observed.TalosAccess()
		talosClient, err := c.talos(ctx, folder.Secrets, endpoints, observed.PrivateAddress())
		if err != nil {
			return nil, err
		}
		defer talosClient.Close()
		live, err := talosClient.Node(observed.Address(server)).Config(ctx)
		if err != nil {
			return nil, problem.New("%s does not answer: %s", name, talos.Reason(err)).Next("Check that its server is ACTIVE, and that endpoint.allow holds this machine's address.")
		}
		return live.Bytes()
	}
	return nil, problem.Usage("the cluster %s has no node %q", c.Spec.Name, name).Next("%s", problem.Suggest(name, names))
}
