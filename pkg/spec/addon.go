package spec

import (
	"cmp"
	"encoding/json"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// The values of Addon.Preset.
const (
	PresetCertManager   = "cert-manager"
	PresetMetricsServer = "metrics-server"
	PresetEnvoyGateway  = "envoy-gateway"
	PresetFlux          = "flux"
	PresetKamaji        = "kamaji"
)

// IngressAddress stands for the reserved ingress address in the values of a Release.
const IngressAddress = "${INGRESS_ADDRESS}"

// Addon is a Helm chart or a kustomization that `up` keeps installed.
type Addon struct {
	// Name is that of the Helm release. The default is the preset's.
	Name string `json:"name,omitempty"`
	// Preset is cert-manager, metrics-server, envoy-gateway, flux or kamaji. It brings
	// a chart, a version, a namespace and values, which the other fields override.
	Preset string `json:"preset,omitempty"`
	// Namespace holds the release, and is made if need be. The default is the preset's, or the name.
	Namespace string `json:"namespace,omitempty"`
	// PodSecurity is the level that the namespace enforces: privileged, baseline or restricted.
	PodSecurity string `json:"podSecurity,omitempty"`
	// DependsOn names the add-ons that must be ready first.
	DependsOn []string `json:"dependsOn,omitempty"`
	Release
}

// Release says where a chart comes from and how it is adjusted.
type Release struct {
	// Chart is a name in the repository, an oci:// reference without a tag, or the path of a folder or an archive.
	Chart string `json:"chart,omitempty"`
	// Repository is the URL of a Helm repository.
	Repository string `json:"repository,omitempty"`
	// Version is the chart's exact version. Without it, a preset or a CNI gets this
	// plugin's default and then keeps what runs.
	Version string `json:"version,omitempty"`
	// Values are Helm values. In them, ${INGRESS_ADDRESS} stands for the reserved ingress address.
	Values map[string]any `json:"values,omitempty"`
	// Kustomize is a folder with a kustomization: an overlay for the rendered chart, or all there is to install.
	Kustomize string `json:"kustomize,omitempty"`
}

// Local reports whether Chart is a path.
func (r Release) Local() bool {
	return r.Chart != "" && r.Repository == "" && !strings.Contains(r.Chart, "://")
}

// Ingress describes how traffic from outside enters the cluster.
type Ingress struct {
	// ReserveAddress has `up` hold a floating IP for the gateway's Service, which outlives that Service.
	ReserveAddress bool `json:"reserveAddress,omitempty"`
}

// GitOps describes what another engine has taken over.
type GitOps struct {
	// Managed has `up` leave the releases of the CCM, the CSI driver, the CNI and the add-ons
	// alone. It still keeps the Secret with the cloud credential.
	Managed bool `json:"managed,omitempty"`
}

// maxReleaseName is Helm's limit for a release's name.
const maxReleaseName = 53

var chartVersion = regexp.MustCompile(`^v?\d+\.\d+\.\d+(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.-]+)?$`)

func (v validator) addons() {
	v.exclude("ingress.reserveAddress", v.c.Ingress.ReserveAddress && v.c.Endpoint.Mode == ModeDirect, "mode direct",
		"That mode uses no floating IPs. Remove one of the two.")
	var names []string
	for i := range v.c.Addons {
		field, a := item("addons", i), &v.c.Addons[i]
		v.addon(field, a)
		if a.Name != "" && slices.Contains(names, a.Name) {
			v.add(child(field, "name"), "Give each add-on a name of its own.", "%q is listed twice", truncate(a.Name))
		}
		names = append(names, a.Name)
	}
	for i := range v.c.Addons {
		v.dependencies(item("addons", i), &v.c.Addons[i], names)
	}
	if _, stuck := v.c.orderAddons(); len(stuck) > 0 {
		v.add(item("addons", slices.Index(names, stuck[0]))+".dependsOn", "Remove one of the dependencies.",
			"the add-ons wait for each other in a circle, which holds up %s", problem.List(stuck))
	}
}

func (v validator) addon(field string, a *Addon) {
	if a.Preset != "" {
		choose(v, field+".preset", &a.Preset, PresetCertManager, PresetMetricsServer, PresetEnvoyGateway, PresetFlux, PresetKamaji)
		if v.isReported(field + ".preset") {
			return
		}
	}
	a.Name = cmp.Or(a.Name, a.Preset)
	v.releaseName(field+".name", a.Name, maxReleaseName)
	if a.Name == "openstack-ccm" || a.Name == "cinder-csi" || v.c.CNI.HasChart() && a.Name == v.c.CNI.Name {
		v.add(field+".name", "Choose another name.", "%q is a release that `up` installs by itself", a.Name)
	}
	if a.Namespace != "" {
		v.releaseName(field+".namespace", a.Namespace, 63)
	}
	if a.PodSecurity != "" {
		choose(v, field+".podSecurity", &a.PodSecurity, "privileged", "baseline", "restricted")
	}
	if a.Preset == "" && a.Chart == "" {
		if a.Kustomize == "" || a.Repository != "" || a.Version != "" || len(a.Values) > 0 {
			v.add(field+".chart", "An add-on is a preset, a chart, or a kustomize folder alone.", "is required")
		}
		return
	}
	v.release(field, &a.Release, a.Preset != "")
}

func (v validator) releaseName(field, name string, longest int) {
	if name != "" && !dnsLabel.MatchString(name) || len(name) > longest {
		v.add(field, "", "%q must be up to %d lower-case letters and digits, with hyphens between them", truncate(name), longest)
	}
	v.name(field, name)
}

// release checks a chart's source, version and values. If known is set, the chart and the version have defaults.
func (v validator) release(field string, r *Release, known bool) {
	const login = "Log in with `helm repo add` or `helm registry login`, and leave the login out here."
	if strings.HasPrefix(r.Repository, "oci://") {
		v.add(field+".repository", "Write `chart: oci://HOST/PATH/NAME` and no repository.", "is an OCI registry")
	} else if r.Repository != "" {
		if address := v.url(field+".repository", r.Repository, "https://charts.example.com", "https", "http"); address != nil && address.User != nil {
			v.add(field+".repository", login, "holds a login")
		}
	}
	switch {
	case strings.HasPrefix(r.Chart, "oci://"):
		v.exclude(field+".repository", r.Repository != "", "an oci:// chart", "Remove one of the two.")
		address := v.url(field+".chart", r.Chart, "oci://HOST/PATH/NAME", "oci")
		if address != nil && address.User != nil {
			v.add(field+".chart", login, "holds a login")
		} else if address != nil && (strings.ContainsAny(path.Base(address.Path), ":@/") || address.Path == "") {
			v.add(field+".chart", "Write it as oci://HOST/PATH/NAME, and put the tag into version.", "must end in the chart's name")
		}
	case strings.Contains(r.Chart, "://"):
		v.add(field+".chart", "Put the URL into repository, and the chart's name here.", "is a URL")
	case r.Repository != "" && strings.ContainsAny(r.Chart, `/\@ `):
		v.add(field+".chart", "Write only the name that the repository lists. A path takes no repository.", "%q is not the name of a chart", truncate(r.Chart))
	}
	switch {
	case r.Local():
		v.exclude(field+".version", r.Version != "", "a chart that is a path", "Set repository if the chart lies in one.")
	case r.Version == "" && !known:
		v.add(field+".version", "Name the chart's exact version, so that `up` never upgrades it unasked.", "is required")
	case r.Version != "" && !chartVersion.MatchString(r.Version):
		v.add(field+".version", "Write all three numbers, such as 1.2.3.", "%q is not an exact version", truncate(r.Version))
	}
	if text, err := json.Marshal(r.Values); err != nil {
		v.add(field+".values", "Use only text, numbers, truth values, lists and mappings.", "cannot be given to Helm")
	} else if strings.Contains(string(text), IngressAddress) && !v.c.Ingress.ReserveAddress {
		v.add(field+".values", "Set `ingress: {reserveAddress: true}`.", "uses %s, but no address is reserved", IngressAddress)
	}
}

func (v validator) dependencies(field string, a *Addon, names []string) {
	if a.Preset == PresetKamaji {
		at := slices.IndexFunc(v.c.Addons, func(other Addon) bool { return other.Preset == PresetCertManager || other.Name == PresetCertManager })
		if at < 0 {
			v.add(field+".preset", "Add `- preset: cert-manager` to addons.", "kamaji needs cert-manager")
		} else if !slices.Contains(a.DependsOn, names[at]) {
			a.DependsOn = append(a.DependsOn, names[at])
		}
	}
	for i, name := range a.DependsOn {
		if !slices.Contains(names, name) {
			v.add(item(field+".dependsOn", i), problem.Suggest(truncate(name), names), "no add-on is named %q", truncate(name))
		}
	}
	a.DependsOn = unique(a.DependsOn)
}

// AddonOrder returns the indexes of Addons, each after those that it depends on.
func (c *Cluster) AddonOrder() []int {
	order, _ := c.orderAddons()
	return order
}

func (c *Cluster) orderAddons() (order []int, stuck []string) {
	waiting := map[string]bool{}
	for _, a := range c.Addons {
		waiting[a.Name] = true
	}
	for progress := true; progress; {
		progress, stuck = false, nil
		for i, a := range c.Addons {
			if slices.Contains(order, i) {
				continue
			}
			if slices.ContainsFunc(a.DependsOn, func(name string) bool { return waiting[name] }) {
				stuck = append(stuck, a.Name)
				continue
			}
			order, waiting[a.Name], progress = append(order, i), false, true
		}
	}
	return order, stuck
}
