package ccm

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
)

// Validate checks the values, and renders them with the overlay unless they are for another chart. It needs no cloud and no network.
func Validate(ctx context.Context, o Options) error {
	// The name ends in an ID, which only the cluster's secrets give.
	cluster, _ := o.Values["cluster"].(map[string]any)
	if given, _ := cluster["name"].(string); strings.HasPrefix(given, o.ClusterName+"-") {
		o.ClusterName = given
	}
	badConf := o.CheckSettings()
	s, err := prepareOffline(o)
	if err = errors.Join(badConf, err); err != nil || s.chart == nil {
		return err
	}
	objects, err := s.release().Render(ctx, s.version())
	if err != nil {
		return err
	}
	return o.inspect(objects)
}

// checkValues refuses what would have no effect, and puts in what the plugin decides.
func (s *setup) checkValues() error {
	var faults []error
	if _, set := s.values["cloudConfigContents"]; set {
		faults = append(faults, problem.Usage("values: cloudConfigContents is not supported, as cloud.conf is written for you").
			Next("Give its settings under cloudConfig."))
	}
	for _, key := range []string{"cluster", "image", "podAnnotations", "secret"} {
		table, err := helm.Table("values: "+key, s.values[key])
		faults = append(faults, err)
		if table == nil {
			s.values[key] = map[string]any{}
		}
	}
	for _, fixed := range []struct {
		table, key string
		value      any
	}{{"cluster", "name", s.options.ClusterName}, {"secret", "name", cloudconfig.SecretName}, {"secret", "enabled", true}} {
		if given, set := s.table(fixed.table)[fixed.key]; set && given != fixed.value {
			faults = append(faults, problem.Usage("values: %s.%s must be %#v here", fixed.table, fixed.key, fixed.value).Next("Leave it out."))
		}
	}
	faults = append(faults, unknownKeys("secret.", s.table("secret"), "create", "enabled", "name"), s.checkImage(), s.checkHostFolders())
	if s.options.Chart == "" {
		faults = append(faults,
			unknownKeys("", s.values, append(slices.Collect(maps.Keys(s.chart.Defaults)), "cloudConfig", "cloudConfigContents")...),
			unknownKeys("cluster.", s.table("cluster"), "name"),
			unknownKeys("image.", s.table("image"), "repository", "tag"))
	}
	// This is the upstream chart's way to say none, of which Helm would warn.
	if flags, isMap := s.values["controllerExtraArgs"].(map[string]any); isMap && len(flags) == 0 {
		delete(s.values, "controllerExtraArgs")
	}
	s.table("cluster")["name"] = s.options.ClusterName
	s.values["secret"] = map[string]any{"enabled": true, "create": false, "name": cloudconfig.SecretName}
	return errors.Join(faults...)
}

// suitScaling has the CCM initialize nodes side by side, as each takes it several calls to the cloud,
// and up to three to Kubernetes, where it would make only 20 a second.
// The user's flags come later and so win. Flags that are given as text stay as they are.
func (s *setup) suitScaling() {
	given := s.values["controllerExtraArgs"]
	if flags, isList := given.([]any); isList || given == nil {
		s.values["controllerExtraArgs"] = append([]any{"--concurrent-node-syncs=10", "--kube-api-qps=100", "--kube-api-burst=200"}, flags...)
	}
}

func unknownKeys(path string, values map[string]any, known ...string) error {
	var faults []error
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if !slices.Contains(known, key) {
			faults = append(faults, problem.Usage("values: the CCM's chart has no value %q", path+key).
				Next("%s A Kustomize overlay can change anything else.", problem.Suggest(key, slices.Sorted(slices.Values(known)))))
		}
	}
	return errors.Join(faults...)
}

// checkImage takes an empty name or tag for the default, as the upstream chart does.
func (s *setup) checkImage() error {
	for _, key := range []string{"repository", "tag"} {
		value := s.table("image")[key]
		if _, isText := value.(string); value == nil || value == "" {
			delete(s.table("image"), key)
		} else if !isText {
			return problem.Usage("values: image.%s must be text", key).Next("Put it in quotes, or use --set-string.")
		}
	}
	return nil
}

// checkHostFolders refuses the upstream chart's default mounts, which are those of kubeadm's nodes.
func (s *setup) checkHostFolders() error {
	volumes, _ := s.values["extraVolumes"].([]any)
	for _, entry := range volumes {
		volume, _ := entry.(map[string]any)
		host, _ := volume["hostPath"].(map[string]any)
		if path, _ := host["path"].(string); path == "/usr/libexec/kubernetes/kubelet-plugins/volume/exec" {
			return problem.Usage("values: extraVolumes mounts %s, which Talos lacks", path).
				Next("Leave out the upstream chart's flexvolume-dir and k8s-certs, in extraVolumeMounts too. The CCM needs neither.")
		}
	}
	return nil
}

// checkKeysOf refuses a value that another chart names nowhere, not even in a comment.
func (o Options) checkKeysOf(chart *helm.Chart) error {
	known := append(slices.Collect(maps.Keys(chart.Defaults)), "cloudConfig", "global")
	for _, text := range chart.Files() {
		for key := range o.Values {
			if bytes.Contains(text, []byte(key)) && !slices.Contains(known, key) {
				known = append(known, key)
			}
		}
	}
	return unknownKeys("", o.Values, known...)
}
