package api

import "time"

// The states of a cluster.
const (
	// StateAbsent means that the project holds nothing of it.
	StateAbsent = "absent"
	// StateIncomplete means that etcd has not been bootstrapped, or that a restore is not finished.
	StateIncomplete = "incomplete"
	// StateUnreachable means that the Kubernetes API did not answer, or could not be asked.
	StateUnreachable = "unreachable"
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
}

// Certificate is one that does not renew itself.
type Certificate struct {
	// Name is talosCA, kubernetesCA, etcdCA, aggregatorCA, kubeconfig or talosconfig.
	Name    string    `json:"name"`
	Expires time.Time `json:"expires"`
}
