package ccm

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	manifests "github.com/openstack-talos/openstack-talos/manifests/ccm"
)

// Release returns the CCM's release for another engine to install. It asks neither the cloud nor a
// cluster. Its values lack cloud.conf and its checksum, and its chart is nil if the options name another.
func (o Options) Release() (*helm.Release, error) {
	values, err := o.copyValues()
	if err != nil {
		return nil, err
	}
	delete(values, "cloudConfig")
	s := &setup{options: o, values: values, secretEnv: map[string][]byte{}}
	files, err := manifests.Chart()
	if err != nil {
		return nil, err
	}
	chart, err := helm.Embedded(files)
	if err != nil {
		return nil, err
	}
	defaults, err := chart.Defaults()
	if err != nil {
		return nil, err
	}
	if err := errors.Join(s.checkValues(defaults), s.addEnv()); err != nil {
		return nil, err
	}
	if o.Chart != "" {
		s.suitTalos(defaults)
		chart = nil
	}
	values["image"] = s.imageFor(o.versionOffline())
	return &helm.Release{
		Name: ReleaseName, Namespace: Namespace, Chart: chart, Values: values,
		Kustomization: manifests.Kustomization, Overlay: o.Kustomize,
	}, nil
}

// ConfWithoutLogin returns a cloud.conf that takes its login from an entry of a clouds.yaml, and the
// keys of cloudConfig.global that it leaves out for that reason. It takes the cloud to have Octavia.
func (o Options) ConfWithoutLogin(cloudsFile, entry, region string) (text []byte, omitted []string, err error) {
	values, err := o.copyValues()
	if err != nil {
		return nil, nil, err
	}
	settings, err := readValues(values["cloudConfig"])
	if err != nil {
		return nil, nil, err
	}
	g := settings[global]
	for _, key := range slices.Sorted(maps.Keys(g)) {
		if slices.Contains(strings.Fields(loginKeys), key) || strings.Contains(g.get(key), "@") {
			omitted = append(omitted, key)
			delete(g, key)
		}
	}
	g.fill("use-clouds", "true")
	g.fill("clouds-file", cloudsFile)
	g.fill("cloud", entry)
	g.fill("region", region)
	if err := o.balance(settings[loadBalancer], true); err != nil {
		return nil, nil, err
	}
	text, err = settings.write()
	return text, omitted, err
}
