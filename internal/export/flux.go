package export

import (
	"path"
	"strings"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
)

const (
	fluxSources = "source.toolkit.fluxcd.io/v1"
	// bootstrapSource is the GitRepository that `flux bootstrap` makes.
	bootstrapSource = "flux-system"
)

func (g *gitOps) gitSource() object {
	name := rootName
	if g.Repo == "" {
		name = bootstrapSource
	}
	return object{"kind": "GitRepository", "name": name}
}

func (g *gitOps) fluxRoot() []object {
	root := newObject("kustomize.toolkit.fluxcd.io/v1", "Kustomization", g.Namespace, rootName, object{
		"interval": "10m", "path": "./" + strings.TrimPrefix(path.Join("/", g.Path), "/"), "prune": true, "sourceRef": g.gitSource(),
		// Deleting the root hands the releases back, and does not uninstall them.
		"deletionPolicy": "Orphan",
	})
	if g.Repo == "" {
		return []object{root}
	}
	source := object{"interval": "1m", "url": g.Repo, "ref": object{"branch": g.Branch}}
	if g.GitSecret != "" {
		source["secretRef"] = object{"name": g.GitSecret}
	}
	return []object{newObject(fluxSources, "GitRepository", g.Namespace, rootName, source), root}
}

func (g *gitOps) fluxRelease(h *gitOpsRelease) (objects []object) {
	// By default a chart in Git is built anew only when its version changes.
	chart := object{"chart": "./" + path.Join(g.Path, h.folder), "sourceRef": g.gitSource(), "reconcileStrategy": "Revision"}
	if h.folder == "" {
		source := object{"interval": "1h", "url": h.Repository}
		chart = object{"chart": h.Chart, "version": h.Version, "sourceRef": object{"kind": "HelmRepository", "name": h.Name}}
		if h.Repository == "" {
			source["type"] = "oci"
			source["url"], chart["chart"] = splitOCI(h.Chart)
		}
		objects = append(objects, newObject(fluxSources, "HelmRepository", g.Namespace, h.Name, source))
	}
	var renderers []object
	if len(h.overlay) > 0 {
		renderers = append(renderers, object{"kustomize": h.overlay})
	}
	if h.embedded == nil {
		renderers = append(renderers, object{"kustomize": g.retainPatch()})
	}
	after := xslices.Map(h.DependsOn, func(name string) object { return object{"name": name} })
	wanted := omitEmpty(object{
		// Flux upgrades the release that it finds under this name in this storage. Its defaults would install a second.
		"releaseName": h.Name, "storageNamespace": h.Namespace, "targetNamespace": h.Namespace,
		"interval": "10m", "chart": object{"spec": chart}, "dependsOn": after, "postRenderers": renderers,
		"upgrade": object{"crds": "CreateReplace", "remediation": object{"retries": 3}},
	})
	if len(h.Values) > 0 {
		wanted["values"] = h.Values
	}
	if len(h.withheld) > 0 {
		// Flux leaves the release as it is while the Secret is missing.
		secret := newObject("v1", "Secret", g.Namespace, h.Name+"-values", nil)
		secret["stringData"] = object{"values.yaml": string(g.encode(h.withheld))}
		g.secrets, wanted["valuesFrom"] = append(g.secrets, secret), []object{{"kind": "Secret", "name": nameOf(secret)}}
	}
	if h.embedded != nil {
		wanted["driftDetection"] = object{"mode": "enabled"}
	}
	if h.suspended {
		wanted["suspend"] = true
	}
	release := newObject("helm.toolkit.fluxcd.io/v2", "HelmRelease", g.Namespace, h.Name, wanted)
	if h.critical() {
		g.preventPruning(release)
	}
	return append(objects, release)
}

// retainPatch returns a post-renderer that marks the retained kinds as `up` does. Without it Flux's first upgrade
// would remove the mark, and an uninstall would then delete the data.
func (g *gitOps) retainPatch() object {
	patch := newObject("v1", "Any", "", "any", nil)
	ensureMap(patch, "metadata", "annotations")["helm.sh/resource-policy"] = "keep"
	return object{"patches": []object{{"target": object{"kind": strings.Join(helm.RetainedKinds(), "|")}, "patch": string(g.encode(patch))}}}
}

func (g *gitOps) fluxGuide() string {
	steps := "3. Have Flux running in `" + g.Namespace + "`"
	switch {
	case g.Repo == "":
		steps += ", bootstrapped from that repository with another path.\n"
	case g.GitSecret != "":
		steps += ", with the repository's login in Secret `" + g.GitSecret + "` (`flux create secret git`).\n"
	default:
		steps += ".\n"
	}
	if len(g.secrets) > 0 {
		steps += "   Run the same export with `--print-secrets`, and pipe that to `kubectl apply -f -` or to the tool that encrypts your Secrets.\n"
	}
	return steps + "4. Run `kubectl apply -f sync.yaml`.\n\n" +
		"Flux upgrades each Helm release in place, which restarts the pods of the CCM and the CSI driver once.\n" +
		"A chart repository that needs a login needs a `secretRef` in its HelmRepository.\n"
}
