// Package cli owns the commands of both plugins: flags in, one call, result out.
//
// A command is a constructor around a commandSpec, as in version.go, and one line in root.go.
package cli

import (
	"io"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/base/shell"
	"github.com/openstack-talos/openstack-talos/internal/cli/ui"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// app is what commands share: the streams, the shared flags and the progress view.
type app struct {
	// name is what the user typed to start us, such as "kubectl openstack-talos".
	name   string
	plugin Plugin

	// Results go to out and all else to errOut. Both may be written to at any
	// time: a live view makes room.
	in          io.Reader
	out, errOut io.Writer
	// interactive is true if a question can be asked and answered.
	interactive bool
	// outIsTerminal is true if a person would see what is written to out.
	outIsTerminal bool
	// log drops everything unless -v is given.
	log *slog.Logger
	// running is the command, once it has started, and flags are its flags.
	running *cobra.Command
	flags   *pflag.FlagSet
	// kubectl holds kubectl's flags, if the running command has them.
	kubectl *genericclioptions.ConfigFlags
	// secrets are those that !env and !file have brought in.
	secrets *redact.Redactor

	// The shared flags, which flags.go adds to the commands that use them.
	filename  string
	osCloud   string
	stateDir  string
	output    outputFormat
	yes       bool
	verbosity int
	timed     bool

	// report takes the run's progress. It needs no starting or stopping.
	report    progress.Reporter
	stopwatch *progress.Stopwatch

	view *ui.View
	// terminal is errOut without the view in between, for questions.
	terminal io.Writer
}

func newApp(plugin Plugin, name string, in io.Reader, out, errOut io.Writer) *app {
	view := ui.New(errOut)
	a := &app{
		name: name, plugin: plugin,
		in: in, out: view.Writer(out), errOut: view.Writer(errOut),
		outIsTerminal: ui.IsTerminal(out),
		interactive:   ui.IsTerminal(in) && ui.IsTerminal(errOut),
		log:           slog.New(slog.DiscardHandler),
		view:          view, terminal: errOut,
		stopwatch: progress.NewStopwatch(),
		secrets:   redact.New(),
	}
	a.report = func(event api.Event) {
		event.Detail = a.secrets.Text(event.Detail)
		a.stopwatch.Record(event)
		a.view.Report(event)
	}
	return a
}

// command spells one of this plugin's commands as the user would type it.
func (a *app) command(args string) string { return a.name + " " + args }

// fileCommand spells a command for the same cluster as this run's.
func (a *app) fileCommand(plugin, args string) string {
	if name := strings.TrimPrefix(a.filename, "./"); name != "" && name != defaultFilename {
		args += " -f " + shell.Quote(name)
	}
	if a.osCloud != "" {
		args += " --os-cloud " + shell.Quote(a.osCloud)
	}
	if a.stateDir != "" {
		args += " --state-dir " + shell.Quote(a.stateDir)
	}
	return plugin + " " + args
}

// examples lays out a command's Example. A line that starts with "#" is a
// comment. In any other, "{}" stands for the plugin's name, which by default goes first.
func (a *app) examples(lines ...string) string {
	var text strings.Builder
	for i, line := range lines {
		switch {
		case strings.HasPrefix(line, "#"):
			if i > 0 && !strings.HasPrefix(lines[i-1], "#") {
				text.WriteString("\n")
			}
		case strings.Contains(line, "{}"):
			line = strings.ReplaceAll(line, "{}", a.name)
		default:
			line = a.command(line)
		}
		text.WriteString("  " + line + "\n")
	}
	return strings.TrimSuffix(text.String(), "\n")
}
