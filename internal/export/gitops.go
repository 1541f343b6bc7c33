package export

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/csi"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// rootName is the name of the source and of the root object.
const rootName = "openstack-talos"

// GitOpsOptions say which engine takes over, and where it finds the tree.
type GitOpsOptions struct {
	Secrecy
	// Engine is flux, the default, or argocd. Namespace is the engine's own.
	Engine, Namespace string
	// Repo is the Git repository's URL. Flux can do without, and then uses the source that `flux bootstrap` makes.
	Repo, Branch, Path string
	// GitSecret holds Flux's login to the repository.
	GitSecret string
}

// Installed is what `up` gives the releases of a cluster that exists.
type Installed struct {
	CCM ccm.Options
	// CSI is nil without the driver.
	CSI       *csi.Options
	Addresses addons.Addresses
	// Versions holds, by release, the version of the chart that runs.
	Versions map[string]string
	// Values holds, by release, those of its newest revision.
	Values map[string]map[string]any
	// ValuesInSecrets are the values that the releases have put into Secrets.
	ValuesInSecrets []string
}

var (
	scpLike    = regexp.MustCompile(`^([\w.-]+@[\w.-]+):/?([^/].*)$`)
	branchName = regexp.MustCompile(`^[^\x00-\x20~^:?*\[\\-][^\x00-\x20~^:?*\[\\]*$`)
)

// Check fills in the defaults, and validates the options.
func (o *GitOpsOptions) Check() error {
	o.Engine, o.Branch = cmp.Or(o.Engine, targetFlux), cmp.Or(o.Branch, "main")
	namespace, known := map[string]string{targetFlux: "flux-system", targetArgo: "argocd"}[o.Engine]
	if !known {
		return problem.Usage("--engine: %q is not an engine", o.Engine).Next("Choose flux or argocd.")
	}
	o.Namespace, o.Path = cmp.Or(o.Namespace, namespace), path.Clean(filepath.ToSlash(o.Path))
	errs := []error{checkLabel("--namespace", o.Namespace), o.checkRepo()}
	if !fs.ValidPath(o.Path) {
		errs = append(errs, problem.Usage("--path: %q leaves the repository", o.Path).
			Next("Give the folder's path from the repository's root, such as clusters/demo."))
	}
	if !branchName.MatchString(o.Branch) || strings.Contains(o.Branch, "..") {
		errs = append(errs, problem.Usage("--branch: %q cannot name a branch", o.Branch))
	}
	if o.GitSecret != "" {
		errs = append(errs, checkLabel("--git-secret", o.GitSecret))
	}
	return errors.Join(errs...)
}

func (o *GitOpsOptions) checkRepo() error {
	switch {
	case o.Engine == targetArgo && o.GitSecret != "":
		return problem.Usage("--git-secret is for Flux").Next("Give Argo CD the login with `argocd repo add`.")
	case o.Repo != "":
	case o.Engine == targetArgo:
		return problem.Usage("--repo is required for Argo CD").Next("Give the URL of the Git repository that will hold the export.")
	case o.Branch != "main" || o.GitSecret != "":
		return problem.Usage("--branch and --git-secret need --repo").Next("Without it, the export uses the source of `flux bootstrap` as it is.")
	default:
		return nil
	}
	// No error repeats the URL, which may hold a token.
	full := scpLike.ReplaceAllString(o.Repo, "ssh://$1/$2")
	address, err := url.Parse(full)
	if err != nil || address.Host == "" || address.Scheme != "https" && address.Scheme != "http" && address.Scheme != "ssh" {
		return problem.Usage("--repo is not the URL of a Git repository").Next("Write it as https://HOST/PATH, ssh://git@HOST/PATH or git@HOST:PATH.")
	}
	if _, password := address.User.Password(); password || address.RawQuery != "" || address.User != nil && address.Scheme != "ssh" {
		return problem.Usage("--repo holds a login, and an export holds no secret").Next("Leave it out, and give the engine the login in a Secret.")
	}
	if o.Engine == targetFlux {
		// Flux takes only the long form.
		o.Repo = full
		if address.Scheme == "ssh" {
			o.GitSecret = cmp.Or(o.GitSecret, rootName+"-git")
		}
	}
	return nil
}

type gitOps struct {
	*builder
	GitOpsOptions
	kubernetesVersion string
	// secrets carry what was withheld from Flux's releases.
	secrets []object
}

// gitOpsRelease is a release that is being handed over to Flux or Argo CD.
type gitOpsRelease struct {
	addons.Release
	// embedded is set for a chart of ours.
	embedded *helm.Release
	// folder is where the tree holds the chart, or the objects if plain is set.
	folder string
	plain  bool
	// withheld are the values that may be secret, and overlay is the user's as Flux takes it.
	withheld, overlay object
	// suspended says that the engine would not install exactly what `up` did, and so must wait for the user.
	suspended bool
}

// critical reports whether the cluster cannot do without the release.
func (h *gitOpsRelease) critical() bool { return h.embedded != nil || h.CNI }

// GitOps describes the releases of a cluster that exists so that Flux or Argo CD takes them over.
func GitOps(ctx context.Context, file *spec.Cluster, installed Installed, o GitOpsOptions) (*Tree, error) {
	if err := o.Check(); err != nil {
		return nil, err
	}
	g := &gitOps{builder: newBuilder(o.Engine, file, o.Secrecy), GitOpsOptions: o, kubernetesVersion: installed.CCM.KubernetesVersion}
	g.scanner.declared = slices.Clone(installed.ValuesInSecrets)
	all, err := g.releases(installed)
	if err != nil {
		return nil, err
	}
	sync, describe, guide := g.fluxRoot, g.fluxRelease, g.fluxGuide
	if o.Engine == targetArgo {
		sync, describe, guide = g.argoRoot, g.argoApplication, g.argoGuide
	}
	g.add("sync.yaml", sync()...)
	var releases []addons.Release
	for _, h := range all {
		// The engine's namespace already exists, and is not ours to manage.
		if h.Namespace != o.Namespace {
			releases = append(releases, h.Release)
		}
	}
	if own := namespaces(releases, false); len(own) > 0 {
		for _, namespace := range own {
			g.preventPruning(namespace)
		}
		g.add("namespaces.yaml", own...)
	}
	for _, h := range all {
		if err := g.prepare(ctx, h, installed); err != nil {
			return nil, fmt.Errorf("%s: %w", file.Locate(h.Field), err)
		}
		g.add("releases/"+h.Name+".yaml", describe(h)...)
	}
	if !file.GitOps.Managed {
		g.note("gitops.managed", "Set it to true before you apply this, or `up` and the engine will undo each other's work.")
	}
	g.Secrets = g.encode(g.secrets...)
	return g.finish(fmt.Sprintf("# The releases of %s\n\n`up` keeps the machines, the network, and Secret `%s/%s` with cloud.conf and the cloud credential.\n\n"+
		"## Apply\n\n1. Set `gitops: {managed: true}` in the cluster file.\n2. Commit this folder as `%s` in the repository, and push it.\n",
		file.Name, ccm.Namespace, cloudconfig.SecretName, o.Path) + guide())
}

func (g *gitOps) releases(installed Installed) ([]*gitOpsRelease, error) {
	ours := func(field string, r *helm.Release) *gitOpsRelease {
		return &gitOpsRelease{embedded: r, Release: addons.Release{Name: r.Name, Namespace: r.Namespace, Field: field, Values: r.Values, Kustomize: r.Overlay}}
	}
	manager, err := installed.CCM.Release()
	if err != nil {
		return nil, err
	}
	all := []*gitOpsRelease{ours("ccm", manager)}
	if reference := installed.CCM.Chart; reference != "" && !parseChartReference(&all[0].Release, reference) {
		all[0].Chart, all[0].Local = reference, true
	}
	if installed.CSI != nil {
		driver, err := csi.Release(*installed.CSI)
		if err != nil {
			return nil, err
		}
		all = append(all, ours("csi", driver))
	} else if !g.file.CSI.Off() {
		g.note("csi", "The driver is left out: the cloud has no Cinder, or the cluster has a driver of another tool's.")
	}
	if g.Engine == targetFlux {
		// Kube-OVN's chart then looks the control planes up, which only a real Helm can.
		installed.Addresses.ControlPlanes = nil
	} else if g.file.CNI.Name == spec.CNIKubeOVN {
		g.note("cni.name", "masterNodes lists today's control planes. Export again whenever one is added or replaced.")
	}
	for _, r := range addons.Resolve(g.file, installed.Addresses) {
		if running := installed.Versions[r.Name]; r.DefaultVersion && running != "" {
			r.Version = running
		}
		if strings.Contains(string(g.encode(r.Values)), spec.IngressAddress) {
			return nil, problem.New("%s uses the ingress address, which is not reserved yet", r.Name).Next("Run `kubectl openstack-talos up` first.")
		}
		all = append(all, &gitOpsRelease{Release: r})
	}
	for _, h := range all {
		if h.Version == "" && h.Chart != "" && !h.Local {
			h.Version = installed.Versions[h.Name]
			if h.Version == "" {
				return nil, problem.Usage("%s names no version, so the engine would always take the newest", g.file.Locate(h.Field+".chart")).Next("Add the version.")
			}
		}
	}
	return all, nil
}

// suspend keeps the engine from syncing a release, and notes why.
func (g *gitOps) suspend(h *gitOpsRelease, field, why string) {
	h.suspended = true
	until := "is suspended"
	if g.Engine == targetArgo {
		until = "does not sync by itself"
	}
	g.note(field, "%s So %s %s until you have made up for that.", why, h.Name, until)
}

// prepare puts into the tree what the engine cannot fetch, and takes the secrets out of the values.
func (g *gitOps) prepare(ctx context.Context, h *gitOpsRelease, installed Installed) (err error) {
	if h.embedded == nil && h.Chart == "" {
		return g.addObjects(ctx, h)
	}
	if h.Kustomize != "" {
		var unsupported []Note
		if h.overlay, unsupported, err = g.readOverlay(h.Field+".kustomize", h.Kustomize); err != nil {
			return err
		}
		if g.Engine == targetArgo {
			unsupported = []Note{{h.Field + ".kustomize", "An Application applies no overlay to a chart."}}
		}
		// Our charts give the same objects each time, so the result can stand for chart, values and overlay.
		if len(unsupported) > 0 && h.Chart == "" {
			g.note(h.Field+".kustomize", "The engine cannot apply this overlay, so %s is written as the objects that result.", h.Name)
			return g.addObjects(ctx, h)
		}
		for _, lack := range unsupported {
			g.suspend(h, lack.Field, lack.Reason)
		}
	}
	if h.Chart == "" {
		g.addChart(h, h.embedded.Chart.Files())
	} else if h.Local {
		if err := g.copyChart(ctx, h); err != nil {
			return err
		}
	}
	if err := g.traceSecrets(ctx, h.Release, installed); err != nil {
		return err
	}
	found := g.scanner.inValues(h.Field+".values", h.Values)
	h.withheld = withhold(h.Values, found)
	for _, f := range found {
		g.noteWithheld(h, f.field)
	}
	return nil
}

// noteWithheld notes how a withheld secret reaches the release. For Argo CD it cannot, so the release is suspended.
func (g *gitOps) noteWithheld(h *gitOpsRelease, field string) {
	if g.Engine == targetArgo {
		g.suspend(h, field, "It may be secret (see --not-secret), and an Application reads no Secret.")
	} else {
		g.note(field, "It may be secret, so it comes from Secret %s/%s-values, which --print-secrets prints.", g.Namespace, h.Name)
	}
}

// preventPruning keeps the engine from deleting an object. Pruning a namespace or a critical release would take down
// all that depends on it.
func (g *gitOps) preventPruning(o object) {
	annotations := ensureMap(o, "metadata", "annotations")
	if g.Engine == targetArgo {
		annotations["argocd.argoproj.io/sync-options"] = "Prune=false,Delete=false"
	} else {
		annotations["kustomize.toolkit.fluxcd.io/prune"] = "disabled"
	}
}
