// Package controller owns openstack-talos-controller in a cluster: its Helm release, and the Secrets that tell it what to do.
package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"
	"helm.sh/helm/v3/pkg/chartutil"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/buildinfo"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/catalog/release"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
	manifests "github.com/openstack-talos/openstack-talos/manifests/controller"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

const (
	// Namespace holds the controller and its Secrets.
	Namespace = controllerconfig.Namespace
	// ReleaseName is the name of the Helm release, and of its Deployment.
	ReleaseName = release.Controller

	podSecurity = "restricted"
	proxySecret = controllerconfig.ProxySecret
	// policiesSince is the minor version of Kubernetes that brought ValidatingAdmissionPolicy.
	policiesSince = 30
)

// Desired is the controller as it is to be.
type Desired struct {
	File *spec.Cluster
	// Session is nil for Check.
	Session *openstack.Session
	// CCM gives the cluster's name, the Kubernetes version, and the way to the cloud.
	CCM ccm.Options
	// Credential and NewCredential are as for the CCM.
	Credential    *clouds.Cloud
	NewCredential bool

	Settings *controllerconfig.Settings
	// Templates are by pool. Those of other pools are deleted, unless KeepTemplates is set.
	Templates     map[string]*controllerconfig.Template
	KeepTemplates bool
	// Restoring says that a restore is under way, during which the controller takes no backup.
	Restoring bool
}

// Image returns the controller's image, or "" if there is none or the controller runs outside the cluster.
func Image(file *spec.Cluster) string {
	if file.Controller.External {
		return ""
	}
	return cmp.Or(file.Controller.Image, buildinfo.ControllerImage())
}

// neededFor names a field of the file that asks for the controller.
func neededFor(file *spec.Cluster) string {
	scaled := slices.IndexFunc(file.Workers, func(pool spec.Pool) bool { return pool.Autoscale != nil })
	switch {
	case scaled >= 0:
		return fmt.Sprintf("workers[%d].autoscale", scaled)
	case file.Controller.OwnNodePools:
		return "controller.ownNodePools"
	case file.Repair.Enabled:
		return "repair.enabled"
	case file.Backup != nil:
		return "backup"
	case file.Kubernetes.KubeletCertificates != nil:
		return "kubernetes.kubeletCertificates"
	}
	return fmt.Sprintf("addons[%d]", slices.IndexFunc(file.Addons, func(addon spec.Addon) bool { return addon.Preset == spec.PresetMetricsServer }))
}

// Check finds what keeps a file's controller from being installed beside that CCM. It asks neither the cloud nor a cluster.
func Check(ctx context.Context, file *spec.Cluster, manager ccm.Options) error {
	if !file.NeedsController() {
		return nil
	}
	field := neededFor(file)
	if Image(file) == "" && !file.Controller.External {
		next := "Push one with `make image IMAGE=REGISTRY/openstack-talos-controller:TAG`, and name it in controller.image. " +
			"Or set controller.external, and run the program yourself."
		if strings.HasPrefix(field, "addons") {
			next += " With `kubernetes.kubeletCertificates: false`, metrics-server does without."
		}
		return problem.Usage("%s: this needs the controller, and no image of it was published with this build", file.Locate(field)).Next("%s", next)
	}
	if version := manager.KubernetesVersion; catalog.Minor(version) < policiesSince && (file.ControllerBuildsWorkers() || file.Backup != nil) {
		return problem.Usage("%s: this needs Kubernetes 1.%d, and the cluster has %s", file.Locate(field), policiesSince, version).
			Next("Raise kubernetes.version.")
	}
	chart, _, err := Desired{File: file, CCM: manager, Settings: settingsOf(file)}.release()
	if err == nil {
		_, err = chart.Render(ctx, manager.KubernetesVersion)
	}
	return err
}

// release also returns the proxySecret, or nil if the pod needs none. The values hold no secret of ours.
func (d Desired) release() (*helm.Release, *corev1.Secret, error) {
	chart, err := helm.Embedded(manifests.Chart)
	if err != nil {
		return nil, nil, err
	}
	theirs, err := helm.CopyValues(d.File.Controller.Values)
	if err != nil {
		return nil, nil, problem.Usage("controller.values: %w", err)
	}
	if err := errors.Join(addons.CheckValues("controller.values", theirs, chart.Defaults, "")...); err != nil {
		return nil, nil, err
	}
	ours, proxy, err := d.values()
	if err != nil {
		return nil, nil, err
	}
	if taints := d.File.ControlPlane.Taints; len(taints) > 0 {
		usual, _ := chart.Defaults["tolerations"].([]any)
		ours["tolerations"] = slices.Concat(usual, xslices.Map(taints, tolerationOf))
	}
	addons.ExtendLists(theirs, ours)
	return &helm.Release{
		Name: ReleaseName, Namespace: Namespace, Chart: chart, Values: chartutil.MergeTables(theirs, ours),
		Kustomization: manifests.Kustomization, PodSecurity: podSecurity, Secrets: d.CCM.Secrets,
	}, proxy, nil
}

func (d Desired) values() (_ map[string]any, proxy *corev1.Secret, _ error) {
	s := d.Settings
	values := map[string]any{
		"image": Image(d.File), "external": d.File.Controller.External,
		"features": map[string]any{
			"karpenter": s.Karpenter, "repair": s.Repair.Enabled, "backup": s.Backup != nil, "kubeletCertificates": s.KubeletCertificates,
		},
	}
	reach, err := d.CCM.Reach()
	if err != nil {
		return nil, nil, err
	}
	if aliases := reach["hostAliases"]; aliases != nil {
		values["hostAliases"] = aliases
	}
	variables, _ := reach["extraEnv"].([]any)
	env, hidden := proxyEnv(variables, d.CCM.Env)
	if len(env) > 0 {
		values["env"] = env
	}
	if len(hidden) > 0 && !d.File.Controller.External {
		proxy = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: proxySecret}, Data: hidden}
		values["podAnnotations"] = map[string]any{keys.ConfigChecksum: cloudconfig.ChecksumOf(hidden)}
	}
	values, err = helm.CopyValues(values)
	return values, proxy, err
}

// tolerationOf takes a taint as the file has it.
func tolerationOf(taint string) any {
	pair, effect, _ := strings.Cut(taint, ":")
	key, _, _ := strings.Cut(pair, "=")
	return map[string]any{"key": key, "operator": "Exists", "effect": effect}
}

// proxyEnv picks the proxy's variables from the CCM's. Those that the CCM has in its Secret,
// whose texts are in ofNodes, come from the proxySecret, whose data is hidden.
func proxyEnv(ofCCM []any, ofNodes map[string]string) (env []any, hidden map[string][]byte) {
	hidden = map[string][]byte{}
	for _, entry := range ofCCM {
		variable, _ := entry.(map[string]any)
		name, _ := variable["name"].(string)
		switch {
		case !strings.HasSuffix(strings.ToLower(name), "_proxy"):
		case variable["valueFrom"] == nil:
			env = append(env, maps.Clone(variable))
		case ofNodes[name] != "":
			hidden[name] = []byte(ofNodes[name])
			from := map[string]any{"secretKeyRef": map[string]any{"name": proxySecret, "key": name}}
			env = append(env, map[string]any{"name": name, "valueFrom": from})
		}
	}
	return env, hidden
}

// Summary words what the controller does, for a plan.
func Summary(file *spec.Cluster) string {
	return strings.Join(jobs(settingsOf(file)), ", ") + "; " + cmp.Or(Image(file), "run by you, outside the cluster")
}
