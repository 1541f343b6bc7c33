package cli

import (
	"fmt"
	"io"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/buildinfo"
)

type versionOptions struct {
	short bool
}

func newVersionCommand(a *app) *cobra.Command {
	var opts versionOptions
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the plugin's version",
		Example: a.examples("# Print only the number", "version --short"),
		Args:    cobra.NoArgs,
		RunE:    func(*cobra.Command, []string) error { return runVersion(a, opts) },
	}
	cmd.Flags().BoolVar(&opts.short, "short", false, "print only the version number")
	a.addOutputFlag(cmd)
	return cmd
}

func runVersion(a *app, opts versionOptions) error {
	info := struct {
		Version  string `json:"version"`
		Go       string `json:"go"`
		Platform string `json:"platform"`
	}{buildinfo.Version(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
	return a.print(info, func(w io.Writer, _ bool) {
		if opts.short {
			fmt.Fprintln(w, info.Version)
			return
		}
		fmt.Fprintf(w, "%s %s (%s, %s)\n", a.name, info.Version, info.Go, info.Platform)
	})
}
