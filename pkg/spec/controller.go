package spec

import (
	"cmp"
	"regexp"
	"slices"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/catalog"
)

// Autoscale lets a pool grow above its count.
type Autoscale struct {
	// Max is the most nodes that the pool may have, those of count included.
	Max int `json:"max"`
	// Flavors are the Nova flavors, by name or ID, among which the controller chooses. The default is the pool's flavor.
	Flavors []string `json:"flavors,omitempty"`
	// IdleAfter is how long a node's pods must stay the same before it may be consolidated. The default is 5m.
	IdleAfter Duration `json:"idleAfter,omitempty"`
}

// Repair describes how the controller replaces workers that have failed.
type Repair struct {
	// Enabled turns it on.
	Enabled bool `json:"enabled,omitempty"`
	// After is how long a worker may be NotReady. The default is 5m.
	After Duration `json:"after,omitempty"`
	// MaxUnhealthy is the percentage of all workers, rounded up, above which none is replaced. The default is 34.
	MaxUnhealthy int `json:"maxUnhealthy,omitempty"`
}

// Controller adjusts openstack-talos-controller.
type Controller struct {
	// Image is its container image. The default is the one that was published with the plugin, if any.
	Image string `json:"image,omitempty"`
	// External says that you run the program outside the cluster, so `up` installs all but its pod.
	External bool `json:"external,omitempty"`
	// OwnNodePools runs Karpenter for NodePools that you write, although no pool has autoscale.
	OwnNodePools bool `json:"ownNodePools,omitempty"`
	// CredentialCloud is an entry of clouds.yaml whose credential the controller uses, in place
	// of an application credential made for it. It is never deleted.
	CredentialCloud string `json:"credentialCloud,omitempty"`
	// Values are Helm values for the embedded chart.
	Values map[string]any `json:"values,omitempty"`
}

// Duration is a time such as 90s, 5m or 1h30m.
type Duration string

// Value returns the time. It is 0 for a text that Validate refuses.
func (d Duration) Value() time.Duration {
	value, _ := time.ParseDuration(string(d))
	return value
}

// Scales reports whether the controller runs Karpenter.
func (c *Cluster) Scales() bool {
	return c.Controller.OwnNodePools || slices.ContainsFunc(c.Workers, func(pool Pool) bool { return pool.Autoscale != nil })
}

// ControllerBuildsWorkers reports whether the controller needs the templates of the worker pools.
func (c *Cluster) ControllerBuildsWorkers() bool { return c.Scales() || c.Repair.Enabled }

// SignsKubeletCertificates reports whether kubelets ask the cluster for their serving certificates.
func (c *Cluster) SignsKubeletCertificates() bool {
	if c.Kubernetes.KubeletCertificates != nil {
		return *c.Kubernetes.KubeletCertificates
	}
	return slices.ContainsFunc(c.Addons, func(addon Addon) bool { return addon.Preset == PresetMetricsServer })
}

// NeedsController reports whether the file asks for anything that the controller does.
func (c *Cluster) NeedsController() bool {
	return c.ControllerBuildsWorkers() || c.Backup != nil || c.SignsKubeletCertificates()
}

// imageReference is a registry, a path, and a tag or a digest.
var imageReference = regexp.MustCompile(`^([\w.-]+(:\d+)?/)?[a-z0-9]+([._/-]+[a-z0-9]+)*(:\w[\w.-]{0,127})?(@sha256:[0-9a-f]{64})?$`)

// oldestKubernetes is the first Kubernetes with the admission policies that bound the controller's rights.
const oldestKubernetes = 30

func (v validator) controller() {
	c := v.c
	v.repair()
	v.backup()
	own := c.Controller
	if own.Image != "" && (len(own.Image) > 512 || !imageReference.MatchString(own.Image)) {
		v.add("controller.image", "Write it as registry.example.org/openstack-talos-controller:v1, with no https://.", "is not an image reference")
	}
	v.exclude("controller.image", own.External && own.Image != "", "controller.external", "Keep one of the two.")
	v.exclude("controller.values", own.External && len(own.Values) > 0, "controller.external", "They adjust the pod, and there is none. Remove them.")
	v.text("controller.credentialCloud", own.CredentialCloud)
	for _, key := range []string{"image", "external", "features"} {
		if _, set := own.Values[key]; set {
			v.add("controller.values."+key, "Remove it. The image is controller.image.", "follows from the other fields of this file")
		}
	}
	if own.OwnNodePools && len(c.Workers) == 0 {
		v.add("controller.ownNodePools", "Add a pool to workers. Its count may be 0.", "needs a pool of workers to build nodes from")
	}
	if minor := catalog.Minor(c.Kubernetes.Version); (c.ControllerBuildsWorkers() || c.Backup != nil) && minor != 0 && minor < oldestKubernetes {
		v.add("kubernetes.version", "Upgrade first, and turn them on in a later run.", "autoscale, repair and backup need Kubernetes 1.%d or later", oldestKubernetes)
	}
}

func (v validator) autoscale(parent string, pool *Pool) {
	a, field := pool.Autoscale, parent+".autoscale"
	if a == nil {
		return
	}
	switch {
	case v.isReported(parent + ".count"):
	case a.Max <= *pool.Count:
		v.add(field+".max", "It counts the fixed nodes too. Raise it, lower count, or remove autoscale.", "must be more than count, which is %d", *pool.Count)
	default:
		v.between(field+".max", a.Max, 1, maxNodes)
	}
	if a.Flavors != nil && len(a.Flavors) == 0 {
		v.add(field+".flavors", "Name a flavor, or remove the list to use the pool's.", "is empty")
	}
	v.texts(field+".flavors", a.Flavors)
	if a.Flavors == nil && pool.Flavor != "" && !v.isReported(parent+".flavor") {
		a.Flavors = []string{pool.Flavor}
	}
	v.duration(field+".idleAfter", &a.IdleAfter, 0)
}

func (v validator) repair() {
	r := &v.c.Repair
	_, switched := v.source.lines["repair.enabled"]
	if _, written := v.source.lines["repair"]; written && !switched && !r.Enabled {
		v.add("repair.enabled", "Write true or false.", "is required")
	}
	if *r == (Repair{}) {
		return
	}
	v.duration("repair.after", &r.After, 10*time.Second)
	if _, written := v.source.lines["repair.maxUnhealthy"]; !written {
		r.MaxUnhealthy = cmp.Or(r.MaxUnhealthy, 34)
	}
	v.between("repair.maxUnhealthy", r.MaxUnhealthy, 1, 100)
}

// duration checks a time whose default is five minutes.
func (v validator) duration(field string, d *Duration, least time.Duration) {
	const most = 30 * 24 * time.Hour
	*d = cmp.Or(*d, "5m")
	if value, err := time.ParseDuration(string(*d)); err != nil {
		v.add(field, "Give it a unit, as in 90s, 10m or 2h.", "%q is not a time", truncate(string(*d)))
	} else if value < least || value > most {
		v.add(field, "Write a time in that range.", "must be from %s to %gh, not %s", least, most.Hours(), truncate(string(*d)))
	}
}

func (v validator) between(field string, value, least, most int) {
	if value < least || value > most {
		v.add(field, "Write a number in that range.", "must be from %d to %d, not %d", least, most, value)
	}
}
