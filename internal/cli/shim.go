package cli

import (
	"context"
	"os"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/shell"
	"github.com/openstack-talos/openstack-talos/internal/cli/shim"
)

func newShimCommand(a *app) *cobra.Command {
	var dir string
	install := a.newCommand(commandSpec{
		Use:   "install",
		Short: `Make "talosctl openstack" work in any shell or script`,
		Long: `talosctl has no plugins. This puts a small script named talosctl ahead of the
real one on PATH. It sends "talosctl openstack ..." to this plugin, and all else
to the real talosctl, which is never changed or overwritten.

Beside it go a talosctl-openstack command, and the two helpers through which
kubectl completes the plugins. The scripts survive a krew upgrade. They need a
POSIX shell, so this is not available on Windows.`,
		Example: a.examples(
			"# Choose a folder that is ahead of talosctl on PATH", "shim install",
			"# Name the folder", "shim install --dir ~/.local/bin"),
		Flags: outputFlag,
		Run:   func(context.Context) error { return runShimInstall(a, dir) },
	})
	install.Flags().StringVar(&dir, "dir", "", "the folder for the scripts (default: krew's, or another of yours ahead of talosctl on PATH)")
	uninstall := a.newCommand(commandSpec{
		Use:     "uninstall",
		Short:   `Remove the scripts that "shim install" wrote`,
		Example: a.examples("shim uninstall"),
		Flags:   outputFlag,
		Run: func(context.Context) error {
			host, err := shim.ThisHost(os.Args[0])
			if err != nil {
				return err
			}
			removed, err := host.Uninstall(dir)
			if err != nil {
				return err
			}
			if len(removed) == 0 {
				a.report.Notice("No shim was found. If it is in a folder that is not on PATH, name that with --dir.")
			}
			return a.print(map[string][]string{"removed": removed}, func(w *page) {
				for _, path := range removed {
					w.println("removed", path)
				}
			})
		},
	})
	uninstall.Flags().StringVar(&dir, "dir", "", "the folder that holds the scripts (default: all on PATH)")
	_ = install.MarkFlagDirname("dir")
	_ = uninstall.MarkFlagDirname("dir")
	// Windows finds a script only as a batch file, which would garble arguments and Ctrl-C for the real talosctl.
	return newGroup(&cobra.Command{Use: "shim", Short: `Add the "openstack" command to talosctl`, Hidden: runtime.GOOS == "windows"}, install, uninstall)
}

func runShimInstall(a *app, dir string) error {
	host, err := shim.ThisHost(os.Args[0])
	if err != nil {
		return err
	}
	done, err := host.Install(dir)
	if err != nil {
		return err
	}
	err = a.print(done, func(w *page) {
		for _, path := range done.Written {
			w.println("wrote", path)
		}
	})
	for _, path := range done.Kept {
		a.report.Warn("%s is not ours, and was left as it is", path)
	}
	addToPath := "Add this to the end of your shell's profile:\nexport PATH=" + shell.QuoteAlways(done.Dir) + `:"$PATH"`
	switch {
	case !done.Active && done.Talosctl != "":
		a.report.Warn("PATH hides the shim: %s is found first\n%s", done.Talosctl, addToPath)
	case !done.Active:
		a.report.Warn("%s is not on PATH\n%s", done.Dir, addToPath)
	case done.Talosctl == "":
		a.report.Warn("the real talosctl is not on PATH, so only \"talosctl openstack\" works\nInstall it in a folder that comes after %s.", done.Dir)
	default:
		a.report.Notice("Try: talosctl openstack --help\nIn a shell that has already run talosctl, run \"hash -r\" first.")
	}
	return err
}
