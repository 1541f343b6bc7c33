package api

// AdoptOptions adjust Adopt. The zero value takes over the cluster of talosctl's current context.
type AdoptOptions struct {
	// File is the cluster file to write. The default is cluster.yaml. Patches go beside it.
	File string
	// Name is the cluster's name from now on. The default is the one in its machine config.
	Name string
	// Talosconfig is an administrator's talosconfig. The default is the one that talosctl reads.
	// TalosContext and Endpoints override those in it.
	Talosconfig, TalosContext string
	Endpoints                 []string
	// SOCKS5 is a proxy, as socks5://HOST:PORT, through which the cluster is reached. It goes into the file.
	SOCKS5 string
	// DryRun only finds out what would be done.
	DryRun bool
	// BreakLease takes the lease from another run, which then stops.
	BreakLease bool
	// Approve sees the adoption before anything is written, and stops it with an error.
	Approve func(*Adoption) error
}

// Adoption is what Adopt is about to do, or did.
type Adoption struct {
	Cluster           string `json:"cluster"`
	ID                string `json:"id"`
	Project           string `json:"project"`
	Region            string `json:"region"`
	TalosVersion      string `json:"talosVersion"`
	KubernetesVersion string `json:"kubernetesVersion"`
	// Nodes have the pools that they are put into.
	Nodes []Node `json:"nodes"`
	// Files end with the cluster file. There are none if the cluster was adopted before.
	Files    []AdoptedFile `json:"files"`
	StateDir string        `json:"stateDir"`
	// Resources are what is taken over in the cloud. Down keeps them, unless it is told otherwise.
	Resources []Kept `json:"resources"`
	// Changes are the writes to the cloud. Nothing is written to the cluster.
	Changes []Change `json:"changes"`
	// Notes name what the file cannot express, and what is left to do.
	Notes []string `json:"notes"`
	// Pending is what Up would change once the cluster is adopted. It is known only afterwards.
	Pending []Change `json:"pending,omitempty"`
}

// AdoptedFile is a file that Adopt writes.
type AdoptedFile struct {
	Path string `json:"path"`
	// Content is left out if the file is secret. Such a file is private, and hidden from Git.
	Content string `json:"content,omitempty"`
	Secret  bool   `json:"secret,omitempty"`
}

// UndoOptions adjust UndoAdoption.
type UndoOptions struct {
	// DryRun only finds out what would be done.
	DryRun bool
	// BreakLease takes the lease from another run, which then stops.
	BreakLease bool
	// Approve sees the changes before any is made, and stops the run with an error.
	Approve func(*Removal) error
}
