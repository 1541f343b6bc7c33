package spec

// The values of CNI.Name.
const (
	CNIFlannel = "flannel"
	CNICilium  = "cilium"
	CNICalico  = "calico"
	CNIKubeOVN = "kube-ovn"
	CNINone    = "none"
)

// CNI describes the network of the pods.
type CNI struct {
	// Name is flannel (the default, which Talos installs), cilium, calico, kube-ovn or none.
	// It cannot change once the cluster exists.
	Name string `json:"name,omitempty"`
	// ReplaceKubeProxy leaves kube-proxy out, as Cilium or a CNI of your own does its work.
	// It cannot change once the cluster exists.
	ReplaceKubeProxy bool `json:"replaceKubeProxy,omitempty"`
	Release
}

// HasChart reports whether the CNI is installed as a Helm release.
func (c CNI) HasChart() bool {
	return c.Name == CNICilium || c.Name == CNICalico || c.Name == CNIKubeOVN
}

func (v validator) cni() {
	c := &v.c.CNI
	choose(v, "cni.name", &c.Name, CNIFlannel, CNICilium, CNICalico, CNIKubeOVN, CNINone)
	if v.isReported("cni.name") {
		return
	}
	v.exclude("cni.replaceKubeProxy", c.ReplaceKubeProxy && c.Name != CNICilium && c.Name != CNINone, c.Name,
		"Only cilium, or your own CNI with none, takes kube-proxy's place.")
	if c.HasChart() {
		v.release("cni", &c.Release, true)
		return
	}
	const next = "It has no chart. Adjust flannel with talos.patches, and list a CNI of your own under addons."
	v.exclude("cni.chart", c.Chart != "", c.Name, next)
	v.exclude("cni.repository", c.Repository != "", c.Name, next)
	v.exclude("cni.version", c.Version != "", c.Name, next)
	v.exclude("cni.values", len(c.Values) > 0, c.Name, next)
	v.exclude("cni.kustomize", c.Kustomize != "", c.Name, next)
}
