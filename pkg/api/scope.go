package api

// Scope is how far a run goes that UpOptions.Pools or UpOptions.Limit bound.
type Scope struct {
	Pools []string `json:"pools,omitempty"`
	Limit int      `json:"limit,omitempty"`
	// Left are the changes of nodes that wait for a later run. A node that is yet to be made has its pool's name.
	Left []NodeChange `json:"left"`
}
