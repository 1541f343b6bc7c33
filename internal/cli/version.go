package cli

import (
	"context"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/buildinfo"
)

func newVersionCommand(a *app) *cobra.Command {
	var short bool
	cmd := a.newCommand(commandSpec{
		Use:     "version",
		Short:   "Print the plugin's version",
		Example: a.examples("# Print only the number", "version --short"),
		Flags:   outputFlag,
		Run: func(context.Context) error {
			info := struct {
				Version  string `json:"version"`
				Go       string `json:"go"`
				Platform string `json:"platform"`
			}{buildinfo.Version(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
			return a.print(info, func(w *page) {
				if short {
					w.println(info.Version)
					return
				}
				w.printf("%s %s (%s, %s)\n", a.name, info.Version, info.Go, info.Platform)
			})
		},
	})
	cmd.Flags().BoolVar(&short, "short", false, "print only the version number")
	return cmd
}
