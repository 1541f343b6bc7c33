package api

import "time"

// The states of a cluster.
const (
	// StateAbsent means that the project holds nothing of it.
	StateAbsent = "absent"
	// StateIncomplete means that etcd has not been bootstrapped, or that a restore is not finished.
	StateIncomplete = "incomplete"
	// StateStopped means that Stop has begun, and Start has not ended since.
	StateStopped = "stopped"
	// StateUnreachable means that the Kubernetes API did not answer, or could not be asked.
	StateUnreachable = "unreachable"
	// StateUnknown means that the cloud shows no fault, and that a reader had no way to ask Kubernetes.
	StateUnknown = "unknown"
	// StateDegraded means that a health rule has a finding. The reason is the first of them.
	StateDegraded = "degraded"
	StateRunning  = "running"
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
	// Scaled marks a node that the controller has made for pending pods. The fields below are only for those.
	Scaled bool `json:"scaled,omitempty"`
	// Phase is "" if the cluster was not asked.
	Phase Phase `json:"phase,omitempty"`
	// Outdated says that it differs from its pool, so that the controller replaces it.
	Outdated bool `json:"outdated,omitempty"`
}

// Phase is where a scaled node stands.
type Phase string

// The phases, in their order.
const (
	PhaseStarting Phase = "starting"
	PhaseRunning  Phase = "running"
	PhaseLeaving  Phase = "leaving"
)

// Pool is the size of a pool that the controller scales.
type Pool struct {
	Name string `json:"name"`
	// Fixed and Scaled count its nodes. Max bounds their sum, and is 0 for a NodePool that is not in the file.
	Fixed  int `json:"fixed"`
	Scaled int `json:"scaled"`
	Max    int `json:"max,omitempty"`
	// These are among the scaled nodes. The outdated ones run, and wait for the controller to replace them.
	Starting int `json:"starting"`
	Leaving  int `json:"leaving"`
	Outdated int `json:"outdated"`
}

// Controller is the state of openstack-talos-controller.
type Controller struct {
	// Running says that one is at work, in the cluster or outside it.
	Running bool `json:"running"`
	// Version is that of the last one that reported.
	Version string `json:"version,omitempty"`
}

// Certificate is one that does not renew itself.
type Certificate struct {
	// Name is talosCA, kubernetesCA, etcdCA, aggregatorCA, kubeconfig or talosconfig.
	Name    string    `json:"name"`
	Expires time.Time `json:"expires"`
}

// Drift is how a cluster differs from its file.
type Drift struct {
	// Changes are those that Up would make.
	Changes []Change `json:"changes"`
	// Problem says why the two could not be compared, or why Up would refuse.
	Problem string `json:"problem,omitempty"`
}

// Etcd is etcd's health by its own member list.
type Etcd struct {
	// Quorum is false also if Problem says why the list could not be read.
	Quorum  bool         `json:"quorum"`
	Members []EtcdMember `json:"members"`
	// NotJoined names the control planes that have a server, and are no member.
	NotJoined []string `json:"notJoined,omitempty"`
	Problem   string   `json:"problem,omitempty"`
}

// EtcdMember is one entry of etcd's member list.
type EtcdMember struct {
	ID      uint64 `json:"-"`
	Name    string `json:"name"`
	Healthy bool   `json:"healthy"`
	Leader  bool   `json:"leader"`
	// Learner is a member that is still catching up, and has no vote.
	Learner bool `json:"learner,omitempty"`
	// Problem says why it is not healthy.
	Problem string `json:"problem,omitempty"`
}

// Backup is the state of the scheduled backups of etcd.
type Backup struct {
	// URL, Time and AgeSeconds are those of the newest, and Due is the time of the one after it. They are unset if none is known.
	URL        string    `json:"url,omitempty"`
	Time       time.Time `json:"time,omitzero"`
	AgeSeconds *int64    `json:"ageSeconds,omitempty"`
	Due        time.Time `json:"due,omitzero"`
	// Overdue says that none is known, or that the next is more than 15 minutes late.
	Overdue bool `json:"overdue"`
	// Error says why the controller's last attempt stored none.
	Error string `json:"error,omitempty"`
	// Problem says why the store could not be read. The other fields are then the controller's word.
	Problem string `json:"problem,omitempty"`
}

// Status is what there is of a cluster. It checks nothing by trying it.
type Status struct {
	Cluster string `json:"cluster"`
	ID      string `json:"id,omitempty"`
	State   string `json:"state"`
	// Reason says why the state is not running.
	Reason            string    `json:"reason,omitempty"`
	Project           string    `json:"project,omitempty"`
	Region            string    `json:"region,omitempty"`
	TalosVersion      string    `json:"talosVersion,omitempty"`
	KubernetesVersion string    `json:"kubernetesVersion,omitempty"`
	Endpoint          *Endpoint `json:"endpoint,omitempty"`
	// LoadBalancer is Octavia's provisioning status of the endpoint.
	LoadBalancer string `json:"loadBalancer,omitempty"`
	Nodes        []Node `json:"nodes"`
	CCM          *CCM   `json:"ccm,omitempty"`
	// These three are nil if they were not looked at, as for a cluster without a file.
	Drift      *Drift      `json:"drift,omitempty"`
	Etcd       *Etcd       `json:"etcd,omitempty"`
	Credential *Credential `json:"credential,omitempty"`

	// Controller is nil for a cluster that has none. Pools are those that it scales.
	Controller *Controller `json:"controller,omitempty"`
	Pools      []Pool      `json:"pools,omitempty"`

	// Backup is nil for a cluster without scheduled backups, and for one whose etcd has never run.
	Backup *Backup `json:"backup,omitempty"`

	// IngressAddress is the reserved floating IP.
	IngressAddress string `json:"ingressAddress,omitempty"`

	Certificates []Certificate `json:"certificates,omitempty"`

	// Faults are those of the nodes, the CSI driver, the CNI, the add-ons and the controller.
	Faults []Finding `json:"faults,omitempty"`

	// Unchecked is what a reader could not see. The other fields hold for the rest.
	Unchecked []Unchecked `json:"unchecked,omitempty"`
}

// UpResult is a cluster as Up left it.
type UpResult struct {
	Cluster  string   `json:"cluster"`
	ID       string   `json:"id"`
	Endpoint Endpoint `json:"endpoint"`
	// Kubeconfig and Talosconfig are the files in the state folder.
	Kubeconfig  string `json:"kubeconfig"`
	Talosconfig string `json:"talosconfig"`
	// Context and TalosContext are the names in the user's own files.
	Context      string        `json:"context,omitempty"`
	TalosContext string        `json:"talosContext,omitempty"`
	Changes      []Change      `json:"changes"`
	Nodes        []Node        `json:"nodes"`
	Proofs       []CheckResult `json:"proofs,omitempty"`
	// Scope is nil unless UpOptions bound the run.
	Scope *Scope `json:"scope,omitempty"`
}
