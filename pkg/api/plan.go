package api

import "slices"

// Plan is what Up would do.
type Plan struct {
	Cluster string `json:"cluster"`
	// ID is empty for a cluster that has no secrets yet.
	ID                string   `json:"id,omitempty"`
	Project           string   `json:"project"`
	Region            string   `json:"region"`
	TalosVersion      string   `json:"talosVersion"`
	KubernetesVersion string   `json:"kubernetesVersion"`
	Endpoint          Endpoint `json:"endpoint"`
	// MTU is that of the nodes' network, once it exists.
	MTU     int      `json:"mtu,omitempty"`
	Changes []Change `json:"changes"`
	// Nodes says what happens to each node of a cluster that runs.
	Nodes []NodeChange `json:"nodes,omitempty"`
	// Scope is nil unless UpOptions bound the run.
	Scope *Scope `json:"scope,omitempty"`
	// Pools are those that the controller scales, as they are now. Their scaled nodes are not among Nodes, as Up leaves them alone.
	Pools []Pool `json:"pools,omitempty"`
	// Releases says what happens to the objects of the CSI driver, the CNI and the add-ons.
	Releases []ReleaseChange `json:"releases,omitempty"`
	// Faults are what is wrong with the running cluster, and stays so after the changes.
	Faults []Finding `json:"faults,omitempty"`
	// Losses are refused without UpOptions.DeleteLocalData.
	Losses   []Loss   `json:"losses,omitempty"`
	Quotas   []Quota  `json:"quotas,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
	// Unchecked is what a reader could not compare. With any, a plan without changes does not mean that Up makes none.
	Unchecked []Unchecked `json:"unchecked,omitempty"`
}

// Disruptive reports whether any change interrupts the running cluster, or loses data.
func (p *Plan) Disruptive() bool {
	return len(p.Losses) > 0 || slices.ContainsFunc(p.Changes, func(change Change) bool { return change.Disruptive })
}

// Action is what a step does to its subject.
type Action string

// NodeChange is what a plan does to one node.
type NodeChange struct {
	Node   string     `json:"node"`
	Action NodeAction `json:"action"`
	Reason string     `json:"reason,omitempty"`
	// Diff compares the machine config with the running one. Secrets are hidden.
	Diff []string `json:"diff,omitempty"`
	// LocalVolumes are the PersistentVolumes that are lost with the node.
	LocalVolumes []string `json:"localVolumes,omitempty"`
	// Undoes says that Diff may take back what someone changed with talosctl.
	Undoes bool `json:"undoes,omitempty"`
}

// NodeAction is what happens to a node.
type NodeAction string

// The actions, from the lightest to the heaviest.
const (
	NodeNone    NodeAction = "none"
	NodeLive    NodeAction = "live"
	NodeReboot  NodeAction = "reboot"
	NodeUpgrade NodeAction = "upgrade"
	NodeReplace NodeAction = "replace"
	NodeRemove  NodeAction = "remove"
	NodeCreate  NodeAction = "create"
	// NodeUnknown is a node that could not be read.
	NodeUnknown NodeAction = "unknown"
)

// ReleaseChange is what a plan does to one release.
type ReleaseChange struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	// Action is create, update or delete.
	Action Action `json:"action"`
	// Diff lists the objects and, indented, the values that differ. Secrets are hidden.
	Diff []string `json:"diff,omitempty"`
}

// Quota compares what a run needs with what the project has left.
type Quota struct {
	Resource string `json:"resource"`
	Need     int    `json:"need"`
	// Free is nil if there is no limit, or if it is unchecked.
	Free  *int `json:"free,omitempty"`
	Short int  `json:"short"`
	// Unchecked means that this login may not read the quota, or that its limit may not be one.
	Unchecked bool `json:"unchecked,omitempty"`

	// ZeroLimit says that it is unchecked for the second reason.
	ZeroLimit bool `json:"-"`
}

// Warning says why the quota is unchecked, or is "".
func (q Quota) Warning() string {
	switch {
	case q.ZeroLimit:
		// With unified limits, Nova gives 0 for whatever has no registered limit, and by default enforces only that of servers then.
		return "unchecked: the quota of " + q.Resource + ", which Nova gives as 0: that can also mean that there is none"
	case q.Unchecked:
		return "unchecked: the quota of " + q.Resource + ", which this login may not read"
	}
	return ""
}
