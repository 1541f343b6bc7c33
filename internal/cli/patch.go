package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/pkg/patch"
)

type patchOptions struct {
	role, talosVersion, outputDir string
}

func newPatchCommand(a *app) *cobra.Command {
	var opts patchOptions
	cmd := &cobra.Command{
		Use:   "patch",
		Short: "Print the Talos patch for an external cloud provider",
		Long: "Print the config patch that lets the OpenStack cloud controller manager set up a node, in the form\n" +
			"that the Talos version takes. It works offline. Without --role the patch suits every node.",
		Example: a.examples(
			"# Patch all nodes",
			"talosctl gen config demo https://203.0.113.10:6443 --config-patch @<({} patch)",
			"# Patch the control planes, the controller manager included",
			"talosctl gen config demo https://203.0.113.10:6443 --config-patch-control-plane @<({} patch --role controlplane) --config-patch-worker @<({} patch --role worker)",
			"# Write controlplane.patch.yaml and worker.patch.yaml, for a shell without <(...)",
			"patch --output-dir patches"),
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return runPatch(cmd.Context(), a, opts) },
	}
	cmd.Flags().StringVar(&opts.role, "role", "", "controlplane or worker (default: a patch that suits both)")
	cmd.Flags().StringVar(&opts.talosVersion, "talos-version", "", "the Talos version that the configs are generated for, such as v1.13 (default: that of talosctl on PATH)")
	cmd.Flags().StringVar(&opts.outputDir, "output-dir", "", "write ROLE.patch.yaml for each role into this folder")
	_ = cmd.MarkFlagDirname("output-dir")
	_ = cmd.RegisterFlagCompletionFunc("role",
		cobra.FixedCompletions([]string{string(patch.ControlPlane), string(patch.Worker)}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func runPatch(ctx context.Context, a *app, opts patchOptions) error {
	role := patch.Role(strings.Replace(strings.ToLower(opts.role), "control-plane", "controlplane", 1))
	version, note := opts.talosVersion, ""
	if version == "" {
		version, note = installedTalosVersion(ctx)
	} else if catalog.Minor(version) > catalog.NewestTalos {
		note = fmt.Sprintf("This plugin does not know Talos %s%s\n", version, suitsAll)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	text, err := patch.ExternalCloudProvider(role, version)
	if err != nil {
		return err
	}
	fmt.Fprint(a.errOut, note)
	if opts.outputDir == "" {
		_, err = a.out.Write(text)
		return err
	}
	if role == patch.AnyRole {
		return writePatches(a, opts.outputDir, version, patch.ControlPlane, patch.Worker)
	}
	return writePatches(a, opts.outputDir, version, role)
}

const suitsAll = ", so this patch has only the setting that suits every Talos version."

var talosctlTag = regexp.MustCompile(`(?m)^\s*Tag:\s+(v\d\S*)`)

// installedTalosVersion asks the talosctl on PATH. If that leads nowhere it
// returns no version, for which the patch suits every Talos.
func installedTalosVersion(ctx context.Context) (version, note string) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	talosctl := exec.CommandContext(ctx, "talosctl", "version", "--client")
	talosctl.WaitDelay = time.Second
	output, err := talosctl.Output()
	const fallback = suitsAll + " Choose one with --talos-version.\n"
	switch tag := talosctlTag.FindSubmatch(output); {
	case errors.Is(err, exec.ErrNotFound):
		return "", "There is no talosctl on PATH" + fallback
	case err != nil || tag == nil:
		return "", "The talosctl on PATH did not tell its version" + fallback
	case catalog.Supported(string(tag[1]), "") != nil:
		return "", fmt.Sprintf("This plugin does not know talosctl %s%s", tag[1], fallback)
	default:
		return string(tag[1]), fmt.Sprintf("This patch is for Talos %s, the version of talosctl on PATH.\n", tag[1])
	}
}

// writePatches avoids the names controlplane.yaml and worker.yaml, under which
// `talosctl gen config` keeps a cluster's secrets.
func writePatches(a *app, dir, version string, roles ...patch.Role) error {
	paths, texts := make([]string, len(roles)), make([][]byte, len(roles))
	for i, role := range roles {
		var err error
		if texts[i], err = patch.ExternalCloudProvider(role, version); err != nil {
			return err
		}
		paths[i] = filepath.Join(dir, string(role)+".patch.yaml")
		switch old, err := os.ReadFile(paths[i]); {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return err
		case !bytes.Equal(old, texts[i]):
			return problem.New("%s exists and holds something else", paths[i]).Next("Remove it, or name another --output-dir. Nothing was written.")
		}
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for i, path := range paths {
		if err := os.WriteFile(path, texts[i], 0o644); err != nil {
			return err
		}
		fmt.Fprintln(a.out, path)
	}
	return nil
}
