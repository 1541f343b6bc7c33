package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

func newValidateCommand(a *app) *cobra.Command {
	var opts ops.ValidateOptions
	var printFile bool
	cmd := a.newCommand(commandSpec{
		Use:   "validate",
		Short: "Check the cluster file and its patches, offline",
		Long: "Check the cluster file, then generate and validate the Talos machine config of every pool with\n" +
			"throw-away secrets. It needs no login. Flavors, networks and quotas are checked by plan.\n\n" +
			"--print shows the file with the bases that it extends laid in. Its paths start at the file's folder.\n" +
			"!env and !file stay as they are, and a secret that is written out becomes !env HIDDEN_1.",
		Example: a.examples(
			"# Check cluster.yaml", "validate",
			"# Check another file", "validate -f prod.yaml",
			"# Show the file with its bases laid in", "validate --print",
			"# List the container images to mirror for an air gap", "validate --images"),
		Flags: filenameFlag | outputFlag,
		Check: func() error {
			switch {
			case printFile && opts.Images:
				return problem.Usage("--print and --images each print something else").Next("Give one of the two.")
			case printFile && a.output == outputJSON:
				return problem.Usage("--print writes YAML, as JSON has no !env and !file").Next("Leave out -o json.")
			}
			return nil
		},
		Run: func(ctx context.Context) error {
			file, err := a.selector(ctx).Load()
			if err != nil {
				return err
			}
			opts.RenderCommand = a.fileCommand(string(Kubectl), "ccm render")
			valid, err := ops.Validate(ctx, file, opts)
			if problem.IsUsage(err) {
				return problem.WithCode(api.ErrorInvalidFile, err)
			} else if err != nil {
				return err
			}
			for _, warning := range valid.Warnings {
				fmt.Fprintln(a.errOut, "warning:", a.secrets.Text(warning))
			}
			if printFile {
				return a.printFlattened(file)
			}
			if opts.Images {
				return a.print(valid.Images, func(w *page) { w.println(strings.Join(valid.Images, "\n")) })
			}
			return a.print(valid, func(w *page) {
				w.printf("%s is valid: cluster %s, checked for Talos %s and Kubernetes %s.\n\n",
					file.File(), valid.Name, valid.TalosVersion, valid.KubernetesVersion)
				w.println("POOL\tNODES\tFLAVOR")
				for _, pool := range valid.Pools {
					w.printf("%s\t%d\t%s\n", pool.Name, pool.Count, pool.Flavor)
				}
			})
		},
	})
	cmd.Flags().BoolVar(&opts.Images, "images", false, "list the container images that the nodes pull: those of Talos, the CCM, the CSI driver and the checks")
	cmd.Flags().BoolVar(&printFile, "print", false, "print the file with its bases laid in, and without secrets")
	return cmd
}

func (a *app) printFlattened(file *spec.Cluster) error {
	text, hidden, err := file.Flatten()
	if err != nil {
		return err
	}
	for _, place := range hidden {
		a.report.Warn("%s: looks like a secret, so it is hidden", place)
	}
	return a.write(text)
}

func newSchemaCommand(a *app) *cobra.Command {
	return a.newCommand(commandSpec{
		Use:   "schema",
		Short: "Print the JSON Schema of the cluster file",
		Long: "Print the JSON Schema of the cluster file, for editors and linters. To use a saved copy, start\n" +
			"the cluster file with the line: # yaml-language-server: $schema=cluster.schema.json",
		Example: a.examples("# Save it beside cluster.yaml", "schema > cluster.schema.json"),
		Run:     func(context.Context) error { return a.write(spec.Schema()) },
	})
}
