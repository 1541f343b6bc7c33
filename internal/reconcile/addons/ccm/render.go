package ccm

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/chartutil"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
	manifests "github.com/openstack-talos/openstack-talos/manifests/ccm"
)

const kubePrismPort = "7445"

// setup is Options, checked and with the chart at hand.
type setup struct {
	options Options
	// config is nil without a cloud.
	config *cloudconfig.Config
	chart  *helm.Chart
	// found is empty until a cluster has been surveyed.
	found *installation
	// values lack what depends on the Secret and the cluster's version.
	values map[string]any
	// secretEnv holds the variables that are keys of the Secret, as they carry a proxy's password.
	secretEnv map[string][]byte
	// printed says that another tool applies the objects, so no handover restarts the pods.
	printed bool
}

var clusterNames = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$`)

func prepare(ctx context.Context, session *openstack.Session, o Options) (*setup, error) {
	if !clusterNames.MatchString(o.ClusterName) {
		return nil, problem.Usage("%q cannot be the CCM's cluster name", o.ClusterName).Next("Use up to 128 letters, digits, dots and hyphens.")
	}
	config, badConf := cloudconfig.New(session, o.Desired)
	s, err := prepareOffline(o)
	if err = errors.Join(badConf, err); err != nil {
		return nil, err
	}
	s.config = config
	if o.Chart == "" {
		return s, nil
	}
	if s.chart, err = helm.Locate(ctx, o.Chart); err != nil {
		return nil, err
	}
	return s, o.checkKeysOf(s.chart)
}

// prepareOffline checks and completes the values. The chart is nil if the options name another than ours.
func prepareOffline(o Options) (*setup, error) {
	s, err := newSetup(o)
	if err != nil {
		return nil, err
	}
	if s.chart, err = helm.Embedded(manifests.Chart); err != nil {
		return nil, err
	}
	if err := errors.Join(s.checkValues(), s.addEnv()); err != nil {
		return nil, err
	}
	if o.Scales {
		s.suitScaling()
	}
	if o.Chart != "" {
		s.suitTalos()
		s.chart = nil
	}
	return s, nil
}

func newSetup(o Options) (*setup, error) {
	values, err := helm.CopyValues(o.Values)
	if err != nil {
		return nil, problem.Usage("the CCM's values: %w", err)
	}
	delete(values, "cloudConfig")
	return &setup{options: o, found: &installation{}, values: values, secretEnv: map[string][]byte{}}, nil
}

// Release returns the CCM's release for another engine to install. It asks neither the cloud nor a
// cluster. Its values lack cloud.conf and its checksum, and its chart is nil if the options name another.
func (o Options) Release() (*helm.Release, error) {
	s, err := prepareOffline(o)
	if err != nil {
		return nil, err
	}
	return s.release(), nil
}

// version is that of Kubernetes. Without a cluster or an option, it is the newest known.
func (s *setup) version() string {
	newest, _ := catalog.CloudProvider("")
	return cmp.Or(s.options.KubernetesVersion, s.found.version, newest)
}

func (s *setup) release() *helm.Release {
	values := maps.Clone(s.values)
	// The tag that fits, unless the user has chosen one.
	tag, _ := catalog.CloudProvider(s.version())
	values["image"] = chartutil.MergeTables(maps.Clone(s.table("image")), map[string]any{"tag": tag})
	return &helm.Release{
		Name: ReleaseName, Namespace: Namespace, Chart: s.chart, Values: values,
		Kustomization: manifests.Kustomization, Overlay: s.options.Kustomize,
	}
}

// Reach returns the Helm values by which the CCM's pods reach the cloud and the Kubernetes
// API, for other pods on the host's network that read its Secret.
func (o Options) Reach() (map[string]any, error) {
	s, err := newSetup(o)
	if err != nil {
		return nil, err
	}
	if err := s.addEnv(); err != nil {
		return nil, err
	}
	reach := map[string]any{}
	for _, key := range []string{"extraEnv", "extraVolumes", "extraVolumeMounts", "hostAliases"} {
		if s.values[key] != nil {
			reach[key] = s.values[key]
		}
	}
	return reach, nil
}

func (s *setup) table(key string) map[string]any { return s.values[key].(map[string]any) }

// addEnv puts our variables before the user's, and leaves out those that they set.
func (s *setup) addEnv() error {
	theirs, ok := s.values["extraEnv"].([]any)
	if !ok && s.values["extraEnv"] != nil {
		return problem.Usage("values: extraEnv must be a list")
	}
	env := map[string]string{}
	if s.options.KubePrism {
		// The API's Service address works only once kube-proxy or a CNI does.
		env["KUBERNETES_SERVICE_HOST"], env["KUBERNETES_SERVICE_PORT"] = "127.0.0.1", kubePrismPort
	}
	maps.Copy(env, s.options.Env)
	for _, entry := range theirs {
		variable, _ := entry.(map[string]any)
		delete(env, fmt.Sprint(variable["name"]))
	}
	ours := []any{}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		// The kubelet expands $(NAME) in a value.
		variable := map[string]any{"name": name, "value": strings.ReplaceAll(env[name], "$", "$$")}
		if strings.Contains(env[name], "@") {
			s.secretEnv[name] = []byte(env[name])
			variable = map[string]any{"name": name, "valueFrom": map[string]any{"secretKeyRef": map[string]any{"name": cloudconfig.SecretName, "key": name}}}
		}
		ours = append(ours, variable)
	}
	s.values["extraEnv"] = append(ours, theirs...)
	return nil
}

// suitTalos gives another chart the settings that ours has by default.
func (s *setup) suitTalos() {
	// The upstream chart mounts host folders that Talos lacks.
	for _, key := range []string{"extraVolumes", "extraVolumeMounts", "tolerations", "dnsPolicy", "priorityClassName", "readinessProbe"} {
		if _, set := s.values[key]; !set {
			s.values[key] = s.chart.Defaults[key]
		}
	}
	// It takes these as text only.
	if flags, ok := s.values["controllerExtraArgs"].([]any); ok {
		var lines strings.Builder
		for _, flag := range flags {
			quoted, _ := json.Marshal(flag)
			fmt.Fprintf(&lines, "- %s\n", quoted)
		}
		s.values["controllerExtraArgs"] = lines.String()
	}
}

// draft is all that goes to the cluster.
type draft struct {
	*setup
	credential *cloudconfig.Choice
	secret     *corev1.Secret
	helm       *helm.Release
}

func (s *setup) build(c *cloudconfig.Choice) (*draft, error) {
	secret, err := s.config.Secret(c, s.secretEnv)
	if err != nil {
		return nil, err
	}
	// Pods read the Secret only when they start.
	sum := cloudconfig.Checksum(secret)
	if s.printed {
		sum = cloudconfig.ChecksumOf(secret.Data)
	}
	chart := s.release()
	chart.Values["podAnnotations"] = chartutil.MergeTables(map[string]any{keys.ConfigChecksum: sum}, s.table("podAnnotations"))
	chart.Given = s.options.settings()
	// An adopted cluster's file spells out what `ccm install` had found by itself, which is worth no revision.
	if last := s.found.release; s.options.adopted && s.options.Chart+s.options.Kustomize == "" && last != nil && last.Given() != nil && last.HasValues(chart.Values) {
		chart.Given = last.Given()
	}
	chart.Secrets = slices.Concat(c.Secrets(), []string{string(secret.Data[cloudconfig.ConfKey])}, s.options.Secrets)
	for _, value := range s.secretEnv {
		chart.Secrets = append(chart.Secrets, string(value))
	}
	return &draft{credential: c, secret: secret, helm: chart, setup: s}, nil
}

// render is build, which also returns the release's objects once they are found fit.
func (s *setup) render(ctx context.Context, c *cloudconfig.Choice) (d *draft, objects string, err error) {
	if d, err = s.build(c); err != nil {
		return nil, "", err
	}
	if objects, err = d.helm.Render(ctx, s.version()); err != nil {
		return nil, "", err
	}
	return d, objects, redact.New(d.helm.Secrets...).Error(s.options.inspect(objects))
}

// inspect refuses what the chart, the values or the overlay made of the CCM, if we could not manage it.
func (o Options) inspect(manifest string) error {
	const next = "Check the chart, the values and the overlay."
	pods, err := helm.Pods(manifest)
	if err != nil {
		return problem.Usage("the CCM's %w", err).Next(next)
	}
	found := 0
	for _, pod := range pods {
		for _, container := range pod.Spec.Containers {
			if !cloudconfig.IsCCM(container) || cmp.Or(pod.Namespace, Namespace) != Namespace {
				continue
			}
			if name := (instance{container: container}).clusterName(); name != o.ClusterName {
				return problem.Usage("the CCM would run with cluster name %q in place of %q", name, o.ClusterName).Next(next)
			}
			found++
		}
	}
	if found != 1 {
		return problem.Usage("the chart must run one %s in %s, but runs %d", program, Namespace, found).Next(next)
	}
	return nil
}

func (s *setup) warnOfImage(report progress.Reporter) {
	if tag, exact := catalog.CloudProvider(s.version()); !exact && s.table("image")["tag"] == nil {
		report.Warn("no CCM release is known for Kubernetes %s, so %s is used. The value image.tag chooses another", s.version(), tag)
	}
}

// Check tells, before there is a cluster, whether a credential can be had and
// whether the chart, the values and the overlay render. It writes nothing.
func Check(ctx context.Context, session *openstack.Session, o Options) error {
	s, err := prepare(ctx, session, o)
	if err != nil {
		return err
	}
	c, noCredential := s.config.Choose(ctx, nil)
	s.config.WarnIfBorrowed(c, o.Report)
	s.warnOfImage(o.Report)
	_, _, err = s.render(ctx, c)
	return errors.Join(noCredential, err)
}

// Render returns the Secret and the objects that Install would apply. It makes no
// credential. Without a cluster, it renders for o.KubernetesVersion.
func Render(ctx context.Context, kubeClient *kube.Client, session *openstack.Session, o Options, showSecrets bool) (string, error) {
	s, err := prepare(ctx, session, o)
	if err != nil {
		return "", err
	}
	s.printed = true
	if kubeClient != nil {
		if s.found, err = survey(ctx, kubeClient); err != nil {
			return "", err
		}
	}
	c, err := s.config.Choose(ctx, s.found.Secret)
	if err != nil {
		return "", err
	}
	if c, err = s.config.ToShow(c, showSecrets); err != nil {
		return "", err
	}
	s.warnOfImage(o.Report)
	d, objects, err := s.render(ctx, c)
	if err != nil {
		return "", err
	}
	d.secret.StringData = map[string]string{}
	for key, value := range d.secret.Data {
		d.secret.StringData[key] = string(value)
	}
	d.secret.Data = nil
	secret, err := yaml.Marshal(d.secret)
	if err != nil {
		return "", err
	}
	manifest := string(secret) + "---\n" + objects
	if showSecrets {
		return manifest, nil
	}
	byUser, err := d.helm.ByUser(ctx, s.version(), o.Values)
	if err != nil {
		return "", err
	}
	// The login is only in the Secret, and is not looked for elsewhere: a password such as "openstack" would show by the names that it blanks.
	return helm.Hide(manifest, redact.New(redact.Find(o.Values)...).With(o.Secrets...), byUser)
}
