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
	"helm.sh/helm/v3/pkg/releaseutil"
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
	manifests "github.com/openstack-talos/openstack-talos/manifests/ccm"
)

const kubePrismPort = "7445"

// setup is Options, checked and with the chart at hand.
type setup struct {
	options Options
	session *openstack.Session
	chart   *helm.Chart
	// conf lacks the login, and values lack what depends on the Secret and the cluster's version.
	conf   conf
	values map[string]any
	// settings is conf as the CCM reads it, and former the cluster's present one or nil.
	settings, former *stored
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
	s := &setup{options: o, session: session, secretEnv: map[string][]byte{}}
	var err error
	if s.values, err = o.copyValues(); err != nil {
		return nil, err
	}
	files, err := manifests.Chart()
	if err != nil {
		return nil, err
	}
	if s.chart, err = helm.Embedded(files); err != nil {
		return nil, err
	}
	defaults, err := s.chart.Defaults()
	if err != nil {
		return nil, err
	}
	if err := errors.Join(s.readConf(), s.checkValues(defaults), s.addEnv()); err != nil {
		return nil, err
	}
	if o.Chart == "" {
		return s, nil
	}
	s.suitTalos(defaults)
	if s.chart, err = helm.Locate(ctx, o.Chart); err != nil {
		return nil, err
	}
	return s, o.checkKeysOf(s.chart)
}

// copyValues returns the values in the types that Helm gives a values file.
func (o Options) copyValues() (map[string]any, error) {
	values := map[string]any{}
	text, err := json.Marshal(o.Values)
	if err == nil && o.Values != nil {
		err = json.Unmarshal(text, &values)
	}
	if err != nil {
		return nil, problem.Usage("the CCM's values: %w", err)
	}
	return values, nil
}

func (s *setup) readConf() (err error) {
	if s.conf, err = s.options.given(); err != nil {
		return err
	}
	delete(s.values, "cloudConfig")
	g := s.conf[global]
	if region, set := g["region"]; set && !slices.Equal(region, []string{s.session.Region}) {
		return problem.Usage("cloudConfig.global.region is %q, but the nodes are in %q", g.get("region"), s.session.Region).
			Next("The CCM would not find the servers, and would delete their Nodes. Leave the setting out.")
	}
	if err := s.options.balance(s.conf[loadBalancer], s.session.LoadBalancer != nil); err != nil {
		return err
	}
	text, err := s.conf.write()
	if s.settings = readConf(text); err == nil && s.settings == nil {
		return problem.Usage("cloudConfig makes a cloud.conf that the CCM could not read")
	}
	return err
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
			variable = map[string]any{"name": name, "valueFrom": map[string]any{"secretKeyRef": map[string]any{"name": SecretName, "key": name}}}
		}
		ours = append(ours, variable)
	}
	s.values["extraEnv"] = append(ours, theirs...)
	return nil
}

// suitTalos gives another chart the settings that ours has by default.
func (s *setup) suitTalos(defaults map[string]any) {
	// The upstream chart mounts host folders that Talos lacks.
	for _, key := range []string{"extraVolumes", "extraVolumeMounts", "tolerations", "dnsPolicy", "priorityClassName", "readinessProbe"} {
		if _, set := s.values[key]; !set {
			s.values[key] = defaults[key]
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

// build returns all that goes to the cluster.
func (s *setup) build(c *credential, kubernetesVersion string) (*corev1.Secret, *helm.Release, error) {
	secret, err := s.secret(c)
	if err != nil {
		return nil, nil, err
	}
	values := maps.Clone(s.values)
	values["image"] = s.imageFor(kubernetesVersion)
	// Pods read the Secret only when they start.
	sum := checksum(secret)
	if s.printed {
		sum = checksumOf(secret.Data)
	}
	values["podAnnotations"] = chartutil.MergeTables(map[string]any{keys.ConfigChecksum: sum}, s.table("podAnnotations"))
	secrets := []string{c.login.Password.Reveal(), c.login.ApplicationCredentialSecret.Reveal(), string(secret.Data[confKey])}
	for _, value := range s.secretEnv {
		secrets = append(secrets, string(value))
	}
	return secret, &helm.Release{
		Name: ReleaseName, Namespace: Namespace, Chart: s.chart, Values: values, Given: s.options.settings(),
		Kustomization: manifests.Kustomization, Overlay: s.options.Kustomize, Secrets: append(secrets, s.options.Secrets...),
	}, nil
}

func (s *setup) render(ctx context.Context, c *credential, kubernetesVersion string) (string, error) {
	secret, chart, err := s.build(c, kubernetesVersion)
	if err != nil {
		return "", err
	}
	objects, err := chart.Render(ctx, kubernetesVersion)
	if err != nil {
		return "", err
	}
	if err := s.inspect(objects); err != nil {
		return "", redact.New(chart.Secrets...).Error(err)
	}
	secret.StringData = map[string]string{}
	for key, value := range secret.Data {
		secret.StringData[key] = string(value)
	}
	secret.Data = nil
	text, err := yaml.Marshal(secret)
	return string(text) + "---\n" + objects, err
}

// inspect refuses what the chart, the values or the overlay made of the CCM, if we could not manage it.
func (s *setup) inspect(manifest string) error {
	const next = "Check the chart, the values and the overlay."
	found := 0
	for _, document := range releaseutil.SplitManifests(manifest) {
		var object struct {
			Kind     string
			Metadata struct{ Namespace string }
		}
		if yaml.Unmarshal([]byte(document), &object) != nil || object.Kind != "DaemonSet" && object.Kind != "Deployment" {
			continue
		}
		template, err := helm.PodTemplate(document)
		if err != nil {
			return problem.Usage("the CCM's %s is not valid: %w", object.Kind, err).Next(next)
		}
		for _, container := range template.Spec.Containers {
			if !isCCM(container) || cmp.Or(object.Metadata.Namespace, Namespace) != Namespace {
				continue
			}
			if name := (instance{container: container}).clusterName(); name != s.options.ClusterName {
				return problem.Usage("the CCM would run with cluster name %q in place of %q", name, s.options.ClusterName).Next(next)
			}
			found++
		}
	}
	if found != 1 {
		return problem.Usage("the chart must run one %s in %s, but runs %d", program, Namespace, found).Next(next)
	}
	return nil
}

func (s *setup) warnOfImage(report progress.Reporter, kubernetesVersion string) {
	if tag, exact := catalog.CloudProvider(kubernetesVersion); !exact && s.table("image")["tag"] == nil {
		report.Warn("no CCM release is known for Kubernetes %s, so %s is used. The value image.tag chooses another", kubernetesVersion, tag)
	}
}

// Check tells, before there is a cluster, whether a credential can be had and
// whether the chart, the values and the overlay render. It writes nothing.
func Check(ctx context.Context, session *openstack.Session, o Options) error {
	s, err := prepare(ctx, session, o)
	if err != nil {
		return err
	}
	c, noCredential := s.chooseFor(ctx, &site{})
	if noCredential != nil {
		c = &credential{login: reachedAs(session.Credentials, "")}
	}
	c.warn(o.Report)
	s.warnOfImage(o.Report, o.versionOffline())
	_, err = s.render(ctx, c, o.versionOffline())
	return errors.Join(noCredential, s.lookUp(ctx), err)
}

// Render returns the Secret and the objects that Install would apply. It makes no
// credential. Without a cluster, it renders for o.KubernetesVersion.
func Render(ctx context.Context, kubeClient *kube.Client, session *openstack.Session, o Options, showSecrets bool) (string, error) {
	s, err := prepare(ctx, session, o)
	if err != nil {
		return "", err
	}
	s.printed = true
	found := &site{version: o.versionOffline()}
	if kubeClient != nil {
		if found, err = survey(ctx, kubeClient); err != nil {
			return "", err
		}
	}
	c, err := s.chooseFor(ctx, found)
	if err = errors.Join(err, s.lookUp(ctx)); err != nil {
		return "", err
	}
	if c.origin == toMake && c.replaces != nil && c.replaces.flaw.bearable() {
		c = c.replaces
	}
	if showSecrets && c.origin == toMake {
		if c, err = s.borrow(); err != nil {
			return "", problem.New("there is no credential to show, and rendering never makes one").
				Next("Name an application credential in clouds.yaml with --credential-cloud, or install first.")
		}
	}
	s.warnOfImage(o.Report, o.versionIn(found))
	manifest, err := s.render(ctx, c, o.versionIn(found))
	if err != nil || showSecrets {
		return manifest, err
	}
	return s.hide(ctx, c, o.versionIn(found), manifest)
}
