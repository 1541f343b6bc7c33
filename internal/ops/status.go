package ops

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/health"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/internal/store/userconfig"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// leaseTakeover covers the time in which a new pod of the CCM waits for the old one's lease to run out.
const leaseTakeover = 30 * time.Second

// Status reads the cloud and the cluster. Of a cluster without a file, it reads only Kubernetes.
func (c *Cluster) Status(ctx context.Context) (*api.Status, error) {
	if c.Spec == nil {
		return c.statusElsewhere(ctx, cluster.Observe(ctx, c.Target, cluster.Everything(nil)))
	}
	status, err := c.statusWithSecrets(ctx)
	if c.isReader(ctx, err) {
		return c.statusAsReader(ctx)
	}
	return status, err
}

func (c *Cluster) statusWithSecrets(ctx context.Context) (*api.Status, error) {
	folder, err := c.Store(ctx)
	if err != nil {
		return nil, err
	}
	project, err := c.Project(ctx, folder)
	if err != nil {
		return nil, err
	}
	observed, err := infra.Observe(ctx, project)
	if err != nil {
		return nil, err
	}
	return c.statusOf(ctx, folder, observed, nil)
}

// statusOf describes a file's cluster. It reads the cluster's State, unless it is given one.
func (c *Cluster) statusOf(ctx context.Context, folder *state.Store, observed *infra.Observed, found *cluster.State) (_ *api.Status, err error) {
	status := &api.Status{Cluster: c.Spec.Name, State: api.StateAbsent, Project: observed.ProjectName, Region: observed.Region, Nodes: []api.Node{}}
	if observed.Empty() {
		if len(observed.OtherIDs) > 0 {
			return nil, c.NameTaken(folder, observed.OtherIDs)
		}
		return status, nil
	}
	status.ID = folder.ClusterID
	if status.Certificates, err = certificatesIn(folder); err != nil {
		return nil, err
	}
	c.describeCloud(ctx, status, observed)

	status.State, status.Reason = c.stateInCloud(observed)
	runs := status.State == api.StateRunning
	target := c.Via(cluster.RouteOf(folder.Secrets, observed))
	if found == nil {
		scope := cluster.Scope{Cloud: observed, Backup: observed.Bootstrap().Done}
		if runs {
			scope = cluster.Everything(observed)
		}
		found = cluster.Observe(ctx, target, scope)
	}
	status.Nodes, status.Backup = describeNodes(found), found.Backup
	if status.Backup != nil && observed.Stopped() {
		status.Backup.Overdue = false // Nothing changes that a backup could miss.
	}
	if !runs {
		return status, nil
	}
	readCCM(ctx, status, target, found)
	describeMachines(status, found)
	var planned []api.Finding
	status.Drift, planned = c.drift(ctx, folder, found)
	sumUp(status, found, planned)
	return status, ctx.Err()
}

func (c *Cluster) statusElsewhere(ctx context.Context, found *cluster.State) (*api.Status, error) {
	kubeClient, err := c.Kube(ctx)
	if err != nil {
		return nil, err
	}
	status := &api.Status{Cluster: kubeClient.Context, Nodes: describeNodes(found), Certificates: certificatesOf(kubeClient), Backup: found.Backup}
	readCCM(ctx, status, c.Target, found)
	sumUp(status, found, nil)
	return status, ctx.Err()
}

// stateInCloud returns the state that the cloud alone shows. It is running if the cluster has to be asked.
func (c *Cluster) stateInCloud(observed *infra.Observed) (state, reason string) {
	switch {
	case observed.Restore().Snapshot != "":
		return api.StateIncomplete, "a restore is not finished; run `talosctl openstack etcd restore` again with the same file or URL"
	case !observed.Bootstrap().Done:
		return api.StateIncomplete, "etcd has not been bootstrapped"
	case observed.Stopped():
		return api.StateStopped, stillAwake(observed)
	case len(infra.ControlPlaneServers(observed.Launched())) == 0:
		return api.StateUnreachable, "all its control planes are gone; `" + infra.RestoreCommand(c.Spec) + "` brings it back"
	}
	return api.StateRunning, ""
}

// readCCM completes the observation with the CCM and its credential, which package cluster cannot read.
// A cluster whose CCM cannot be looked for counts as one that does not answer.
func readCCM(ctx context.Context, s *api.Status, target *cluster.Target, found *cluster.State) {
	if found.KubeErr != nil {
		return
	}
	kubeClient, err := target.Kube(ctx)
	if err == nil {
		s.CCM, err = ccm.Status(ctx, kubeClient)
	}
	if err != nil {
		found.KubeErr = err
		return
	}
	facts := ccm.Facts(s.CCM)
	if !s.CCM.Installed || s.CCM.Ready > 0 {
		facts.Leading = cluster.Probe(cluster.CCMLeads(ctx, kubeClient, leaseTakeover))
	}
	found.CCM = cluster.Probe(facts, nil)
	if found.Cloud.Err != nil {
		return
	}
	if s.Credential, err = cloudconfig.Inspect(ctx, kubeClient, found.Cloud.Value.Session); err != nil {
		s.Credential = &api.Credential{State: api.CredentialUnknown, Problem: err.Error()}
	}
	found.CredentialRefused = s.Credential != nil && s.Credential.State == api.CredentialRefused
}

// drift compares the cluster with its file. The findings are those that only a plan makes.
func (c *Cluster) drift(ctx context.Context, folder *state.Store, found *cluster.State) (*api.Drift, []api.Finding) {
	drift := &api.Drift{Changes: []api.Change{}}
	if err := health.CheckAuthorities(found, false); err != nil {
		drift.Problem = err.Error()
		return drift, nil
	}
	if found.KubeErr != nil || found.TalosErr != nil {
		drift.Problem = "the cluster does not answer"
		return drift, nil
	}
	observed := found.Cloud.Value
	plan, err := reconcile.NewPlan(ctx, reconcile.Input{
		Target: c.Target, Identity: reconcile.IdentityOf(folder, observed), Observed: observed, State: found,
		Intent: reconcile.Intent{Until: api.Installed},
	})
	if err != nil {
		drift.Problem = err.Error()
	}
	if plan == nil {
		return drift, nil
	}
	drift.Changes = plan.Summary.Changes
	return drift, slices.DeleteFunc(plan.Summary.Faults, func(f api.Finding) bool { return f.Code != api.InvalidConfig })
}

// sumUp sets the state, its reason and the faults.
func sumUp(s *api.Status, found *cluster.State, planned []api.Finding) {
	s.State = api.StateRunning
	describeController(s, found)
	if found.KubeErr != nil {
		s.State, s.Reason = api.StateUnreachable, found.KubeErr.Error()
	} else {
		s.Faults = append(health.CheckAll(found), planned...)
		if causes := health.Causes(found, s.Faults); len(causes) > 0 {
			s.State, s.Reason = api.StateDegraded, causes[0].String()
		}
	}
	// Other CAs come before all else, as they also explain a cluster that does not answer.
	if err := health.CheckAuthorities(found, false); err != nil {
		s.Reason = problem.Cause(err)
		if s.State == api.StateRunning {
			s.State = api.StateDegraded
		}
	}
}

func (c *Cluster) describeCloud(ctx context.Context, s *api.Status, observed *infra.Observed) {
	s.TalosVersion = observed.Versions().Talos
	s.KubernetesVersion = observed.Versions().Kubernetes
	if endpoint, ok := observed.Endpoint(); ok {
		s.Endpoint = new(c.Locate(ctx, api.Endpoint{Mode: endpoint.Mode, Provider: endpoint.Provider}, observed))
	}
	s.IngressAddress = observed.IngressAddress()
	for _, balancer := range observed.LoadBalancers {
		s.LoadBalancer = balancer.ProvisioningStatus
	}
}

// describeMachines adds etcd, and the lowest versions that run, as an upgrade may be half done.
func describeMachines(s *api.Status, found *cluster.State) {
	var talos, kubernetes []string
	for _, node := range found.Nodes {
		if node.Talos.Err == nil {
			talos = append(talos, node.Talos.Value.Version)
			kubernetes = slices.AppendSeq(kubernetes, maps.Values(machineconfig.ComponentsOf(node.Talos.Value.Config)))
		}
	}
	s.TalosVersion = cmp.Or(roll.Lowest(talos), s.TalosVersion)
	s.KubernetesVersion = cmp.Or(roll.Lowest(kubernetes), s.KubernetesVersion)

	members := found.Etcd.Value
	s.Etcd = &api.Etcd{Members: append([]api.EtcdMember{}, members...), Quorum: members.HasQuorum(), NotJoined: found.OutsideEtcd()}
	if found.TalosErr != nil {
		s.Etcd.Problem = "the Talos API does not answer: " + found.TalosErr.Error()
	} else if found.Etcd.Err != nil {
		s.Etcd.Problem = found.Etcd.Err.Error()
	}
}

func describeController(s *api.Status, found *cluster.State) {
	s.Pools = found.ScalingPools()
	controller := found.Controller.Value
	if controller == nil || controller.Settings == "" {
		return
	}
	s.Controller = &api.Controller{Running: health.ControllerDown(found) == nil}
	if controller.Applied != nil {
		s.Controller.Version = controller.Applied.Version
	}
}

func describeNodes(found *cluster.State) []api.Node {
	nodes := []api.Node{}
	for _, node := range found.Nodes {
		described := api.Node{Name: node.Name, Pool: node.Pool, Status: node.Status(), Address: node.Address}
		if object := node.Kube.Value; object != nil {
			described.Ready = new(node.Ready())
			described.KubeletVersion = object.Status.NodeInfo.KubeletVersion
			described.ProviderID = object.Spec.ProviderID
			described.Zone = object.Labels[corev1.LabelTopologyZone]
			described.Flavor = object.Labels[corev1.LabelInstanceTypeStable]
		}
		if server := node.Server.Value; server != nil {
			described.ServerID = server.ID
			described.Zone = server.Zone
			described.Flavor = server.Setting("flavor")
		}
		if scaled := node.Scaled; scaled != nil {
			described.Scaled, described.Phase, described.Outdated = true, scaled.Phase, scaled.Outdated
			// Talos is not asked, as there may be hundreds, and none is upgraded in place.
			described.TalosVersion = node.Server.Value.TalosVersion()
		}
		if node.Talos.Err == nil {
			described.TalosVersion = node.Talos.Value.Version
			described.Stage = node.Talos.Value.Boot.Stage.String()
		}
		nodes = append(nodes, described)
	}
	return nodes
}

func certificatesIn(folder *state.Store) ([]api.Certificate, error) {
	var all []api.Certificate
	for _, ca := range cluster.Authorities(folder.Secrets.Certs) {
		all = appendCertificate(all, ca.ID, userconfig.Expiry(ca.Data))
	}
	kubeconfig, kubeErr := folder.Read(state.Kubeconfig)
	talosconfig, talosErr := folder.Read(state.Talosconfig)
	all = appendCertificate(all, state.Kubeconfig, userconfig.KubeconfigExpiry(kubeconfig))
	all = appendCertificate(all, state.Talosconfig, userconfig.TalosconfigExpiry(talosconfig))
	return all, errors.Join(kubeErr, talosErr)
}

func certificatesOf(kubeClient *kube.Client) []api.Certificate {
	expiry := func(data []byte, path string) time.Time {
		if len(data) == 0 && path != "" {
			data, _ = os.ReadFile(path) // The connection says why it cannot be read.
		}
		return userconfig.Expiry(data)
	}
	config := kubeClient.Config
	all := appendCertificate(nil, "kubernetesCA", expiry(config.CAData, config.CAFile))
	return appendCertificate(all, state.Kubeconfig, expiry(config.CertData, config.CertFile))
}

// appendCertificate leaves out one whose expiry is not known.
func appendCertificate(all []api.Certificate, name string, expires time.Time) []api.Certificate {
	if expires.IsZero() {
		return all
	}
	return append(all, api.Certificate{Name: name, Expires: expires})
}
