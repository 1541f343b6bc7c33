package spec

// NodePatches hold what some adopted nodes have and new nodes do not get.
type NodePatches struct {
	// Nodes are the names of the nodes.
	Nodes []string `json:"nodes"`
	// Patches are applied before talos.patches, and may take away what the plugin sets.
	Patches []Patch `json:"patches,omitempty"`
}

func (v validator) nodePatches() {
	for i, group := range v.c.Talos.NodePatches {
		field := item("talos.nodePatches", i)
		if len(group.Nodes) == 0 {
			v.add(field+".nodes", "Name the nodes as `status` shows them, or remove the entry.", "names no node")
		}
		v.texts(field+".nodes", group.Nodes)
		v.patches(field+".patches", group.Patches)
	}
}
