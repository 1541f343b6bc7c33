package api

// The values that every SavedPlan starts with.
const (
	SavedPlanAPIVersion = "openstack-talos/v1"
	SavedPlanKind       = "Plan"
)

// SavedPlan is a plan with what it was made from, so that Up can tell whether it still holds.
// Its JSON is the file of `plan --out`. It has no secrets.
type SavedPlan struct {
	APIVersion    string `json:"apiVersion"`
	Kind          string `json:"kind"`
	PluginVersion string `json:"pluginVersion"`
	ProjectID     string `json:"projectID"`
	Plan          *Plan  `json:"plan"`
	// Inputs holds a digest of each section of the cluster file, and of each patch, chart, overlay and image that it names by a path.
	Inputs map[string]string `json:"inputs"`
	// Servers holds the node's name for each server's ID. Scaled nodes are left out.
	Servers map[string]string `json:"servers"`
	// LastApplied is a digest of the cluster's record of the file that was last applied to it, if it has such a record.
	LastApplied string `json:"lastApplied,omitempty"`
}
