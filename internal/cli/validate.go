package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/verify"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/csi"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

type validateOptions struct {
	images bool
}

func newValidateCommand(a *app) *cobra.Command {
	var opts validateOptions
	cmd := &cobra.Command{
		Use:   "validate",
		Short: "Check the cluster file and its patches, offline",
		Long: "Check the cluster file, then generate and validate the Talos machine config of every pool with\n" +
			"throw-away secrets. It needs no login. Flavors, networks and quotas are checked by plan.",
		Example: a.examples(
			"# Check cluster.yaml", "validate",
			"# Check another file", "validate -f prod.yaml",
			"# List the container images to mirror for an air gap", "validate --images"),
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return runValidate(cmd.Context(), a, opts) },
	}
	cmd.Flags().BoolVar(&opts.images, "images", false, "list the container images that the nodes pull: those of Talos, the CCM, the CSI driver and the proofs")
	a.addFilenameFlag(cmd)
	a.addOutputFlag(cmd)
	return cmd
}

func runValidate(ctx context.Context, a *app, opts validateOptions) error {
	c, err := a.selector(ctx).Load()
	if err != nil {
		return err
	}
	in, err := machineconfig.Offline(c)
	if err != nil {
		return err
	}
	if err := errors.Join(machineconfig.Check(in), missingPaths(c), addons.Check(c)); err != nil {
		return err
	}
	if err := checkCCM(ctx, in); err != nil {
		return err
	}
	var driver []string
	// Rendering doubles the command's time, and finds nothing in a chart that the file leaves alone.
	if opts.images || !reflect.ValueOf(c.CSI).IsZero() {
		if driver, err = csiImages(ctx, in); err != nil {
			return err
		}
	}
	for _, warning := range machineconfig.Warnings(in) {
		fmt.Fprintln(a.errOut, "warning:", a.secrets.Text(warning))
	}
	if c.Talos.Version == "" && in.TalosVersion != catalog.DefaultTalos {
		fmt.Fprintf(a.errOut, "warning: %s: the default Talos %s does not run Kubernetes %s, so a new cluster gets Talos %s\n",
			c.Locate("kubernetes.version"), catalog.DefaultTalos, in.KubernetesVersion, in.TalosVersion)
	}
	if opts.images {
		return printContainerImages(a, in, driver)
	}
	return a.print(validated(c, in), func(w io.Writer, _ bool) {
		fmt.Fprintf(w, "%s is valid: cluster %s, checked for Talos %s and Kubernetes %s.\n\n", c.File(), c.Name, in.TalosVersion, in.KubernetesVersion)
		fmt.Fprintln(w, "POOL\tNODES\tFLAVOR")
		for _, pool := range c.Pools() {
			fmt.Fprintf(w, "%s\t%d\t%s\n", pool.Name, pool.Count, pool.Flavor)
		}
	})
}

type validatedPool struct {
	Name   string   `json:"name"`
	Count  int      `json:"count"`
	Flavor string   `json:"flavor"`
	Disk   spec.GiB `json:"disk,omitempty"`
}

// validated is a summary, not the file: patches, proxies and Helm values may hold secrets.
func validated(c *spec.Cluster, in machineconfig.Input) any {
	var pools []validatedPool
	for _, pool := range c.Pools() {
		pools = append(pools, validatedPool{pool.Name, pool.Count, pool.Flavor, pool.Disk})
	}
	return map[string]any{"name": c.Name, "talosVersion": in.TalosVersion, "kubernetesVersion": in.KubernetesVersion, "pools": pools}
}

// missingPaths is not part of loading, since down must work after these are gone.
func missingPaths(c *spec.Cluster) error {
	var faults []error
	for _, named := range [][2]string{{"talos.imageFile", c.Talos.ImageFile}, {"ccm.kustomize", c.CCM.Kustomize}, {"csi.kustomize", c.CSI.Kustomize}} {
		if named[1] == "" {
			continue
		}
		if _, err := os.Stat(c.Resolve(named[1])); err != nil {
			faults = append(faults, problem.Usage("%s: %w", c.Locate(named[0]), err).Next("Paths start at the folder of the cluster file."))
		}
	}
	return errors.Join(faults...)
}

func printContainerImages(a *app, in machineconfig.Input, driver []string) error {
	images, err := machineconfig.Images(in)
	if err != nil {
		return err
	}
	images = append(images, driver...)
	images = slices.Compact(slices.Sorted(slices.Values(append(images, ccmImage(in), verify.BackendImage))))
	if changed := in.Cluster.CCM; changed.Chart != "" || changed.Kustomize != "" {
		fmt.Fprintf(a.errOut, "warning: ccm.chart and ccm.kustomize may name other images; %q shows them\n", a.fileCommand(string(Kubectl), "ccm render"))
	}
	if len(addons.Resolve(in.Cluster, addons.Addresses{})) > 0 {
		fmt.Fprintln(a.errOut, "warning: the images of the CNI's and the add-ons' charts are not listed")
	}
	if known := catalog.SystemImages(in.TalosVersion).Release; known != in.TalosVersion {
		fmt.Fprintf(a.errOut, "warning: the tags of etcd, CoreDNS, flannel and pause are those of Talos %s; compare them with `talosctl image k8s-bundle` of %s\n",
			known, in.TalosVersion)
	}
	return a.print(images, func(w io.Writer, _ bool) {
		for _, image := range images {
			fmt.Fprintln(w, image)
		}
	})
}

func checkCCM(ctx context.Context, in machineconfig.Input) error {
	c := in.Cluster
	if len(c.CCM.Values) == 0 && c.CCM.Kustomize == "" {
		return nil
	}
	var faults []error
	options := ccm.Options{ClusterName: c.Name, KubernetesVersion: in.KubernetesVersion, Chart: c.CCM.Chart, Values: c.CCM.Values, Kustomize: c.Resolve(c.CCM.Kustomize)}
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
	options := csi.Options{CSI: c.CSI, CCM: ccm.Options{ClusterName: c.Name, KubernetesVersion: in.KubernetesVersion}}
	options.Kustomize = c.Resolve(options.Kustomize)
	return csi.Images(ctx, options)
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
