package export

import (
	"path"
	"slices"
	"strings"
)

func (g *gitOps) application(name, namespace string, source object, automated bool) object {
	// A large CRD does not fit the annotation of a client-side apply.
	policy := object{"syncOptions": []string{"ServerSideApply=true"}}
	if automated {
		// Argo CD has no order between Applications, so one that comes too early tries again.
		policy["automated"], policy["retry"] = object{"selfHeal": true}, object{"limit": 10}
	}
	// It has no finalizer, so deleting it leaves what it installed.
	return newObject("argoproj.io/v1alpha1", "Application", g.Namespace, name, object{
		"project": "default", "source": source, "syncPolicy": policy,
		"destination": object{"server": "https://kubernetes.default.svc", "namespace": namespace},
	})
}

func (g *gitOps) inGit(folder string) object {
	return object{"repoURL": g.Repo, "targetRevision": g.Branch, "path": path.Join(g.Path, folder)}
}

func (g *gitOps) argoRoot() []object {
	return []object{g.application(rootName, g.Namespace, g.inGit(""), true)}
}

func (g *gitOps) argoApplication(h *gitOpsRelease) []object {
	source := g.inGit(h.folder)
	if h.folder == "" {
		source = object{"repoURL": h.Repository, "chart": h.Chart, "targetRevision": h.Version}
		if h.Repository == "" {
			// A registry of Helm charts is named without its scheme.
			source["repoURL"], source["chart"] = splitOCI(strings.TrimPrefix(h.Chart, "oci://"))
		}
	}
	if !h.plain {
		// The name goes into the objects' names and selectors, by which Argo CD takes them over.
		helm := object{"releaseName": h.Name}
		if len(h.Values) > 0 {
			// As text, since a null that removes a default would not survive an apply.
			helm["values"] = string(g.encode(h.Values))
		}
		source["helm"] = helm
	}
	application := g.application(h.Name, h.Namespace, source, !h.suspended)
	if h.critical() {
		g.preventPruning(application)
	}
	if slices.ContainsFunc(h.DependsOn, func(name string) bool { return name != g.file.CNI.Name }) {
		g.note(h.Field+".dependsOn", "Applications have no order. One that comes too early tries again.")
	}
	return []object{application}
}

func (g *gitOps) argoGuide() string {
	return "3. Have Argo CD running in `" + g.Namespace + "`, with any logins to the Git and chart repositories (`argocd repo add`).\n" +
		"4. Run `kubectl apply -f sync.yaml`.\n\n" +
		"Argo CD renders the charts and takes over their objects. It does not use Helm's storage, so `helm list` keeps showing the old\n" +
		"releases. **Do not uninstall them**: that deletes the objects. To forget one, delete only its records:\n" +
		"`kubectl -n NAMESPACE delete secret -l owner=helm,name=RELEASE`. Nothing is pruned until you turn that on.\n\n" +
		"A chart that makes up a password or a certificate does so anew at each rendering. Give it a Secret of your own first.\n"
}
