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
	cmd := &cobra.Command{
		Use:   "env",
		Short: "Print exports that point openstack, kubectl and talosctl at the cluster",
		Long: `Print the variables that point the openstack CLI at the cluster's cloud and region,
and kubectl and talosctl at the files in its state folder. None holds a secret.`,
		Example: a.examples(`eval "$({} env)"`, "env --shell fish | source"),
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return runEnv(cmd.Context(), a, syntax) },
	}
	a.addClusterFlags(cmd)
	a.addOutputFlag(cmd)
	a.addTimeoutFlag(cmd, readTimeout)
	cmd.Flags().StringVar(&syntax, "shell", "sh", "the syntax: sh, fish or powershell")
	return cmd
}

func runEnv(ctx context.Context, a *app, syntax string) error {
	if exportLine(syntax, "A", "") == "" {
		return problem.Usage("--shell cannot be %q", syntax).Next("Choose sh, which suits bash and zsh too, fish or powershell.")
	}
	c, err := a.selector(ctx).File()
	if err != nil {
		return err
	}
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
}
