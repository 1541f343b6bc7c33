package api

// Removal is what Down is about to do, or did.
type Removal struct {
	Cluster string   `json:"cluster"`
	ID      string   `json:"id,omitempty"`
	Changes []Change `json:"changes"`
	Kept    []Kept   `json:"kept"`
	// Blockers are what will hold up some of the changes, each with its next step. The others are made all the same.
	Blockers []string `json:"blockers,omitempty"`
	// AdoptedNodesStay says that only what was built since an adoption goes. The cluster stays on record, with its state.
	AdoptedNodesStay bool `json:"adoptedNodesStay,omitempty"`
	// SecretsDir is where the secrets were set aside.
	SecretsDir string `json:"secretsDir,omitempty"`
}

// Kept is a resource that a teardown leaves on purpose.
type Kept struct {
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	ID     string `json:"id"`
	Reason string `json:"reason"`
}
