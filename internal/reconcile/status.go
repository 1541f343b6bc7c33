package reconcile

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Node is a server and the Kubernetes Node on it, as far as each is known.
type Node struct {
	Name     string `json:"name"`
	Pool     string `json:"pool,omitempty"`
	ServerID string `json:"serverID,omitempty"`
	// Status is Nova's.
	Status  string `json:"status,omitempty"`
	Address string `json:"address,omitempty"`
	Zone    string `json:"zone,omitempty"`
	Flavor  string `json:"flavor,omitempty"`
	// Ready is nil if no Node has registered, or if the cluster was not asked.
	Ready *bool `json:"ready,omitempty"`
	// Stage is Talos's, and is "running" once the node has finished its boot.
	Stage          string `json:"stage,omitempty"`
	TalosVersion   string `json:"talosVersion,omitempty"`
	KubeletVersion string `json:"kubeletVersion,omitempty"`
	ProviderID     string `json:"providerID,omitempty"`
}

// The states of a cluster.
const (
	// StateAbsent means that the project holds nothing of it.
	StateAbsent = "absent"
	// StateIncomplete means that etcd has not been bootstrapped, or that a restore is not finished.
	StateIncomplete = "incomplete"
	// StateUnreachable means that the Kubernetes API did not answer, or could not be asked.
	StateUnreachable = "unreachable"
	// StateDegraded means that a node is missing, stopped, still booting, not Ready or without a
	// ProviderID, that no CCM runs, that the endpoint's load balancer or a part of it is in ERROR, that an
	// etcd member is not healthy, that a control plane is no member, that Keystone refuses
	// the cluster's credential, that the nodes have other CAs than the state folder, or that there are Faults.
	StateDegraded = "degraded"
	StateRunning  = "running"
)

// Status is what there is of a cluster. It proves nothing.
type Status struct {
	Cluster string `json:"cluster"`
	ID      string `json:"id,omitempty"`
	State   string `json:"state"`
	// Reason says why the state is not running.
	Reason            string        `json:"reason,omitempty"`
	Project           string        `json:"project,omitempty"`
	Region            string        `json:"region,omitempty"`
	TalosVersion      string        `json:"talosVersion,omitempty"`
	KubernetesVersion string        `json:"kubernetesVersion,omitempty"`
	Endpoint          *api.Endpoint `json:"endpoint,omitempty"`
	// LoadBalancer is Octavia's provisioning status of the endpoint.
	LoadBalancer string     `json:"loadBalancer,omitempty"`
	Nodes        []Node     `json:"nodes"`
	CCM          *ccm.State `json:"ccm,omitempty"`
	// These three are nil if they were not looked at, as for a cluster without a file.
	Drift      *Drift     `json:"drift,omitempty"`
	Etcd       *Etcd      `json:"etcd,omitempty"`
	Credential *ccm.InUse `json:"credential,omitempty"`

	// IngressAddress is the reserved floating IP.
	IngressAddress string `json:"ingressAddress,omitempty"`

	Certificates []Certificate `json:"certificates,omitempty"`

	// Faults are those of the nodes, the CSI driver, the CNI and the add-ons.
	Faults []api.Finding `json:"faults,omitempty"`
}

// Status reads the cloud and the cluster.
func (c *Cluster) Status(ctx context.Context) (*Status, error) {
	folder, err := c.Store()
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
	status := &Status{Cluster: c.Spec.Name, State: StateAbsent, Project: project.ProjectName, Region: project.Region, Nodes: []Node{}}
	if observed.Empty() {
		if len(observed.OtherIDs) > 0 {
			return nil, c.NameTaken(folder, observed.OtherIDs)
		}
		return status, nil
	}
	status.ID, status.TalosVersion, status.KubernetesVersion = folder.ClusterID, observed.Versions().Talos, observed.Versions().Kubernetes
	if err := status.addCertificatesIn(folder); err != nil {
		return nil, err
	}
	if endpoint, ok := observed.Endpoint(); ok {
		status.Endpoint = new(c.Locate(ctx, api.Endpoint{Mode: endpoint.Mode, Provider: endpoint.Provider}, observed))
	}
	status.IngressAddress = observed.IngressAddress()
	for _, lb := range observed.LoadBalancers {
		status.LoadBalancer = lb.ProvisioningStatus
	}
	for _, server := range observed.Servers {
		status.Nodes = append(status.Nodes, Node{
			Name: server.NodeName(), Pool: server.Pool(), ServerID: server.ID, Status: server.Status,
			Address: observed.Address(server), Zone: server.Zone, Flavor: server.Setting("flavor"),
		})
	}
	if observed.Restore().Snapshot != "" {
		status.State, status.Reason = StateIncomplete, "a restore is not finished; run `talosctl openstack etcd restore FILE` again"
		return status, nil
	}
	if !observed.Bootstrap().Done {
		status.State, status.Reason = StateIncomplete, "etcd has not been bootstrapped"
		return status, nil
	}
	if len(infra.ControlPlaneServers(observed.Launched())) == 0 {
		status.State, status.Reason = StateUnreachable, "all its control planes are gone; `talosctl openstack etcd restore FILE` brings it back"
		return status, nil
	}
	kubeClient, err := c.Via(cluster.Route{Secrets: folder.Secrets, Public: observed.PublicAddress()}).Kube(ctx)
	if err != nil {
		return nil, err
	}
	if err := c.readHealth(ctx, status, folder, observed, kubeClient); err != nil {
		return nil, err
	}
	if status.LoadBalancer == "ERROR" {
		status.degrade("the endpoint's load balancer is in ERROR")
	}
	for _, part := range observed.FailedParts() {
		status.degrade("the " + part + " of the endpoint's load balancer is in ERROR; `up` makes it anew")
	}
	for _, pool := range c.Spec.Pools() {
		if (infra.Membership{}).Missing(observed, pool.Name, pool.Count) > 0 {
			status.degrade("the pool " + pool.Name + " has fewer servers than the file asks for")
		}
	}
	return status, ctx.Err()
}

// StatusOf describes any cluster by what Kubernetes knows.
func StatusOf(ctx context.Context, kubeClient *kube.Client) (*Status, error) {
	status := &Status{Cluster: kubeClient.Context, Nodes: []Node{}}
	status.addCertificatesOf(kubeClient.Config)
	target, err := cluster.NewTarget(nil, api.Options{})
	if err != nil {
		return nil, err
	}
	found := cluster.Observe(ctx, target.Via(cluster.Route{Kube: kubeClient}), cluster.Scope{Kube: true, Workloads: true})
	status.read(ctx, kubeClient, found)
	if status.State != StateUnreachable {
		status.addFaults(faultsOf(found))
	}
	return status, ctx.Err()
}

func (s *Status) read(ctx context.Context, kubeClient *kube.Client, found *cluster.State) {
	nodes, err := found.KubeNodes(), found.KubeErr
	if err == nil {
		s.CCM, err = ccm.Status(ctx, kubeClient)
	}
	if err != nil {
		s.State, s.Reason = StateUnreachable, err.Error()
		return
	}
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		i := slices.IndexFunc(s.Nodes, func(node Node) bool { return node.Name == name })
		if i < 0 {
			i, s.Nodes = len(s.Nodes), append(s.Nodes, Node{Name: name})
		}
		s.Nodes[i].fill(nodes[name])
	}
	s.judge()
}

// judge gives the state of a cluster that answered. Causes come before their effects.
func (s *Status) judge() {
	s.State = StateRunning
	if len(s.Nodes) == 0 {
		s.degrade("no Node has registered")
	}
	for _, node := range s.Nodes {
		// Kubernetes takes most of a minute to miss a node.
		if node.Status == "ERROR" || openstack.ServerOff(node.Status) {
			s.degrade("the server " + node.Name + " is " + node.Status)
		}
	}
	if s.CCM.Ready == 0 {
		s.degrade("no cloud controller manager runs")
	}
	for _, node := range s.Nodes {
		switch {
		case node.Ready == nil:
			s.degrade("the server " + node.Name + " has not joined the cluster")
		case !*node.Ready:
			s.degrade("the node " + node.Name + " is not Ready")
		case node.ProviderID == "":
			s.degrade("the node " + node.Name + " has no ProviderID")
		}
	}
}

// addStages finds the nodes that look well, and that Talos will reboot as their boot has not ended.
func (s *Status) addStages(nodes *cluster.State) {
	for i, node := range s.Nodes {
		found := nodes.Node(node.Name)
		if found == nil || found.Talos.Err != nil {
			continue
		}
		s.Nodes[i].Stage = found.Talos.Value.Boot.Stage.String()
		if !found.Talos.Value.Boot.Done() {
			s.degrade("the node " + node.Name + " is " + found.Talos.Value.Boot.String())
		}
	}
}

// degrade keeps the first reason.
func (s *Status) degrade(reason string) {
	if s.State == StateRunning {
		s.State, s.Reason = StateDegraded, reason
	}
}

func (n *Node) fill(node corev1.Node) {
	n.Ready = new(kube.NodeReady(node))
	n.KubeletVersion, n.ProviderID = node.Status.NodeInfo.KubeletVersion, node.Spec.ProviderID
	if n.ServerID != "" {
		return
	}
	n.Zone, n.Flavor = node.Labels[corev1.LabelTopologyZone], node.Labels[corev1.LabelInstanceTypeStable]
	for _, address := range slices.Backward(node.Status.Addresses) {
		if address.Type == corev1.NodeInternalIP {
			n.Address = address.Address
		}
	}
}
