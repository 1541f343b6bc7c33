package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/pkg/patch"
)

func newPatchCommand(a *app) *cobra.Command {
	var opts ops.PatchOptions
	cmd := a.newCommand(commandSpec{
		Use:   "patch",
		Short: "Print the Talos patch for an external cloud provider",
		Long: "Print the config patch that lets the OpenStack cloud controller manager set up a node, in the form\n" +
			"that the Talos version takes. It works offline. Without --role the patch suits every node.",
		Example: a.examples(
			"# Patch all nodes",
			"talosctl gen config demo https://203.0.113.10:6443 --config-patch @<({} patch)",
			"# Patch the control planes, the controller manager included",
			"talosctl gen config demo https://203.0.113.10:6443 --config-patch-control-plane @<({} patch --role controlplane)"+
				" --config-patch-worker @<({} patch --role worker)",
			"# Write controlplane.patch.yaml and worker.patch.yaml, for a shell without <(...)",
			"patch --output-dir patches"),
		Run: func(ctx context.Context) error {
			made, err := ops.Patch(ctx, opts)
			if made.Note != "" {
				fmt.Fprintln(a.errOut, made.Note)
			}
			for _, path := range made.Written {
				fmt.Fprintln(a.out, path)
			}
			if err != nil || opts.OutputDir != "" {
				return err
			}
			return a.write(made.Text)
		},
	})
	flags := cmd.Flags()
	flags.StringVar(&opts.Role, "role", "", "controlplane or worker (default: a patch that suits both)")
	flags.StringVar(&opts.TalosVersion, "talos-version", "",
		"the Talos version that the configs are generated for, such as v1.13 (default: that of talosctl on PATH)")
	flags.StringVar(&opts.OutputDir, "output-dir", "", "write ROLE.patch.yaml for each role into this folder")
	_ = cmd.MarkFlagDirname("output-dir")
	completeFlag(cmd, "role", string(patch.ControlPlane), string(patch.Worker))
	return cmd
}
