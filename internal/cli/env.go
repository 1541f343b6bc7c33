package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/shell"
	"github.com/openstack-talos/openstack-talos/internal/ops"
)

// exportLine sets a variable in one kind of shell, or is "" for an unknown kind.
func exportLine(syntax, name, value string) string {
	switch syntax {
	case "sh":
		return "export " + name + "=" + shell.QuoteAlways(value)
	case "fish":
		return "set -gx " + name + " '" + strings.NewReplacer(`\`, `\\`, "'", `\'`).Replace(value) + "'"
	case "powershell":
		// PowerShell takes the curly quotes for quotes too.
		return "$env:" + name + " = '" + strings.NewReplacer("'", "''", "‘", "‘‘", "’", "’’", "‚", "‚‚", "‛", "‛‛").Replace(value) + "'"
	}
	return ""
}

func newEnvCommand(a *app) *cobra.Command {
	var syntax string
	cmd := a.newCommand(commandSpec{
		Use:   "env",
		Short: "Print exports that point openstack, kubectl and talosctl at the cluster",
		Long: `Print the variables that point the openstack CLI at the cluster's cloud and region,
and kubectl and talosctl at the files in its state folder. None holds a secret.`,
		Example: a.examples(`eval "$({} env)"`, "env --shell fish | source"),
		Flags:   clusterFlags | outputFlag,
		Timeout: readTimeout,
		Check: func() error {
			if exportLine(syntax, "A", "") == "" {
				return problem.Usage("--shell cannot be %q", syntax).Next("Choose sh, which suits bash and zsh too, fish or powershell.")
			}
			return nil
		},
		OnCluster: func(ctx context.Context, c *ops.Cluster) error {
			variables, err := c.Environment(ctx)
			if err != nil {
				return err
			}
			if a.output.structured() {
				return a.print(variables, nil)
			}
			// Not through a.print, which would take a tab in a path for a column.
			for _, name := range slices.Sorted(maps.Keys(variables)) {
				fmt.Fprintln(a.out, exportLine(syntax, name, variables[name]))
			}
			return nil
		},
	})
	cmd.Flags().StringVar(&syntax, "shell", "sh", "the syntax: sh, fish or powershell")
	return cmd
}
