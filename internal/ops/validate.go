package ops

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/verify"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/controller"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/csi"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// ValidateOptions adjust Validate.
type ValidateOptions struct {
	// Images also lists the container images that the nodes pull.
	Images bool
	// RenderCommand is what the user would type to see the CCM's objects.
	RenderCommand string
}

// Validation sums up a valid file. It is not the file itself, as patches, proxies and Helm values may hold secrets.
type Validation struct {
	KubernetesVersion string      `json:"kubernetesVersion"`
	Name              string      `json:"name"`
	Pools             []ValidPool `json:"pools"`
	TalosVersion      string      `json:"talosVersion"`

	Images   []string `json:"-"`
	Warnings []string `json:"-"`
}

// ValidPool sums up one pool.
type ValidPool struct {
	Name   string   `json:"name"`
	Count  int      `json:"count"`
	Flavor string   `json:"flavor"`
	Disk   spec.GiB `json:"disk,omitempty"`
}

// Validate checks a file's patches, paths and charts, with throw-away secrets. It needs no login.
func Validate(ctx context.Context, file *spec.Cluster, opts ValidateOptions) (*Validation, error) {
	in, err := machineconfig.Offline(file)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(machineconfig.Check(in), missingPaths(file), addons.Check(file)); err != nil {
		return nil, err
	}
	if err := checkCCM(ctx, in); err != nil {
		return nil, err
	}
	if err := controller.Check(ctx, file, ccm.FromFile(file, in.KubernetesVersion)); err != nil {
		return nil, err
	}
	var driverImages []string
	// Rendering doubles the command's time, and finds nothing in a chart that the file leaves alone.
	if opts.Images || !reflect.ValueOf(file.CSI).IsZero() {
		if driverImages, err = csiImages(ctx, in); err != nil {
			return nil, err
		}
	}

	valid := &Validation{Name: file.Name, TalosVersion: in.TalosVersion, KubernetesVersion: in.KubernetesVersion}
	for _, pool := range file.Pools() {
		valid.Pools = append(valid.Pools, ValidPool{Name: pool.Name, Count: pool.Count, Flavor: pool.Flavor, Disk: pool.Disk})
	}
	valid.Warnings = machineconfig.Warnings(in)
	if file.Talos.Version == "" && in.TalosVersion != catalog.DefaultTalos {
		valid.warn("%s: the default Talos %s does not run Kubernetes %s, so a new cluster gets Talos %s",
			file.Locate("kubernetes.version"), catalog.DefaultTalos, in.KubernetesVersion, in.TalosVersion)
	}
	if opts.Images {
		if err := valid.listImages(in, driverImages, opts.RenderCommand); err != nil {
			return nil, err
		}
	}
	return valid, nil
}

func (v *Validation) warn(format string, args ...any) {
	v.Warnings = append(v.Warnings, fmt.Sprintf(format, args...))
}

// listImages fills in the images, and warns of those that it cannot know.
func (v *Validation) listImages(in machineconfig.Input, driverImages []string, renderCommand string) error {
	images, err := machineconfig.Images(in)
	if err != nil {
		return err
	}
	if image := controller.Image(in.Cluster); image != "" && in.Cluster.NeedsController() {
		images = append(images, image)
	}
	v.Images = pick.Distinct(slices.Concat(images, driverImages, []string{ccmImage(in), verify.BackendImage}))

	if changed := in.Cluster.CCM; changed.Chart != "" || changed.Kustomize != "" {
		v.warn("ccm.chart and ccm.kustomize may name other images; %q shows them", renderCommand)
	}
	if len(addons.Resolve(in.Cluster, addons.Addresses{})) > 0 {
		v.warn("the images of the CNI's and the add-ons' charts are not listed")
	}
	if known := catalog.SystemImages(in.TalosVersion).Release; known != in.TalosVersion {
		v.warn("the tags of etcd, CoreDNS, flannel and pause are those of Talos %s; compare them with `talosctl image k8s-bundle` of %s",
			known, in.TalosVersion)
	}
	return nil
}

// missingPaths is not part of loading, since down must work after these are gone.
func missingPaths(c *spec.Cluster) error {
	var faults []error
	for _, named := range [][2]string{{"talos.imageFile", c.Talos.ImageFile}, {"ccm.kustomize", c.CCM.Kustomize}, {"csi.kustomize", c.CSI.Kustomize}} {
		if named[1] == "" {
			continue
		}
		if _, err := os.Stat(c.Resolve(named[1])); err != nil {
			faults = append(faults, problem.Usage("%s: %w", c.Locate(named[0]), err).Next("Paths start at the folder of the file that names them."))
		}
	}
	return errors.Join(faults...)
}

func checkCCM(ctx context.Context, in machineconfig.Input) error {
	c := in.Cluster
	if len(c.CCM.Values) == 0 && c.CCM.Kustomize == "" {
		return nil
	}
	var faults []error
	options := ccm.FromFile(c, in.KubernetesVersion)
	for _, fault := range problem.Split(ccm.Validate(ctx, options)) {
		if fault != nil {
			faults = append(faults, problem.Usage("%s: %w", c.Locate("ccm"), fault))
		}
	}
	return errors.Join(faults...)
}

// csiImages renders the driver's chart, and so checks its values and overlay too.
func csiImages(ctx context.Context, in machineconfig.Input) ([]string, error) {
	c := in.Cluster
	if c.CSI.Off() {
		return nil, nil
	}
	return csi.Images(ctx, csi.FromFile(c, ccm.Options{Desired: cloudconfig.Desired{ClusterName: c.Name}, KubernetesVersion: in.KubernetesVersion}, csi.Zones{}))
}

// ccmImage follows ccm.values, as the chart does.
func ccmImage(in machineconfig.Input) string {
	byDefault, _ := ccm.Image(in.KubernetesVersion)
	repository, tag, _ := strings.Cut(byDefault, ":")
	given, _ := in.Cluster.CCM.Values["image"].(map[string]any)
	part := func(key, otherwise string) any {
		if value := given[key]; value != nil && value != "" {
			return value
		}
		return otherwise
	}
	return fmt.Sprintf("%v:%v", part("repository", repository), part("tag", tag))
}
