package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/siderolabs/gen/xslices"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/openstack-talos/openstack-talos/internal/base/buildinfo"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

//go:generate env UPDATE_GOLDEN=1 go test -count 1 -run ^TestGeneratedCommandReference .

func newRootCommand(a *app) *cobra.Command {
	root := &cobra.Command{
		// cobra names the completion scripts after the first word, and prints the display name.
		Use:           strings.NewReplacer("-", "_", " ", "-").Replace(string(a.plugin)),
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: a.name},
		Version:       buildinfo.Version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	if a.plugin == Kubectl {
		root.Short = "Run Talos Kubernetes on OpenStack"
		root.Long = `Take an OpenStack project from a clouds.yaml to a Talos Kubernetes cluster, and
check that its nodes, load balancers and volumes work. The ccm, verify and doctor
commands also serve Talos clusters that were built some other way.`
		root.Example = a.examples(
			"# Build the cluster in cluster.yaml, and verify it", "up",
			"# Send a request through a new Octavia load balancer", "verify-lb",
			"# Remove the cluster", "down")
	} else {
		root.Short = "Make Talos machines on OpenStack"
		root.Long = `Make Talos machines on OpenStack: config patches, images, servers and their
network. "` + string(Kubectl) + `" installs and verifies the cloud integration.`
		root.Example = a.examples(
			"# Generate Talos configs that suit OpenStack",
			"talosctl gen config demo https://203.0.113.10:6443 --config-patch @<({} patch)",
			"# Create and bootstrap the machines in cluster.yaml", "provision")
	}
	root.AddCommand(a.commands()...)
	root.PersistentFlags().IntVarP(&a.verbosity, "v", "v", 0, "log to stderr: 1 for OpenStack requests and planned steps, 6 for Kubernetes requests too")
	root.SetVersionTemplate("{{.Version}}\n")
	root.SetIn(a.in)
	root.SetOut(a.out)
	root.SetErr(a.errOut)
	return root
}

// execute runs the command that args name. useLog is told the run's logger
// before the command starts.
func (a *app) execute(ctx context.Context, root *cobra.Command, args []string, useLog func(*slog.Logger, int)) error {
	// An error before any command's own code ran is cobra's, about what was typed.
	started := false
	groups := map[*cobra.Command]bool{}
	var prepare func(*cobra.Command)
	prepare = func(cmd *cobra.Command) {
		for _, child := range cmd.Commands() {
			prepare(child)
		}
		if !cmd.Runnable() {
			// cobra answers a mistyped subcommand with help and exit code 0.
			cmd.Args = a.knownSubcommand
			cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
			cmd.DisableFlagsInUseLine = true
			groups[cmd] = true
		}
		if run := cmd.RunE; run != nil {
			cmd.RunE = func(cmd *cobra.Command, rest []string) error {
				started = true
				a.running, a.flags = cmd, cmd.Flags()
				if a.output == outputJSON {
					a.view.UseJSON()
				}
				if err := refuseRepeats(cmd, args); err != nil {
					return err
				}
				a.log = slog.New(a.secrets.Handler(newLogger(a.errOut, a.verbosity, a.output == outputJSON).Handler()))
				useLog(a.log, a.verbosity)
				return run(cmd, rest)
			}
		}
	}
	root.InitDefaultCompletionCmd()
	prepare(root)
	root.InitDefaultHelpCmd()
	if help, _, err := root.Find([]string{"help"}); err == nil && help != root {
		help.Args = a.knownTopic
	}
	// A nil slice would make cobra read os.Args.
	root.SetArgs(append([]string{}, args...))
	// This comes first, as cobra would answer --help with that of the root.
	cmd, err := root, a.wrongPlugin(root, args)
	if err == nil {
		cmd, err = root.ExecuteContextC(ctx)
	}
	if err == nil || started {
		return err
	}
	if asksForJSON(args) {
		a.view.UseJSON()
	}
	// cobra blames the flags of a mistyped command, and calls a stray argument a command.
	rest := cmd.Flags().Args()
	if groups[cmd] && len(rest) > 0 {
		return a.knownSubcommand(cmd, rest)
	}
	if len(rest) > 0 && strings.HasPrefix(err.Error(), "unknown command") {
		err = fmt.Errorf("%q takes no argument, but got %q", cmd.CommandPath(), rest[0])
	}
	if errors.As(err, new(*problem.Error)) {
		return problem.Usage("%w", err)
	}
	return problem.Usage("%w", err).Next("See %q.", cmd.CommandPath()+" --help")
}

// asksForJSON finds -o json in a command line that cobra has refused.
func asksForJSON(args []string) bool {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.SetOutput(io.Discard)
	output := flags.StringP("output", "o", "", "")
	_ = flags.Parse(args) // What it has read up to an error still counts.
	return *output == string(outputJSON)
}

// knownTopic makes "help" refuse a mistyped command too.
func (a *app) knownTopic(help *cobra.Command, args []string) error {
	cmd, rest, err := help.Root().Find(args)
	if err != nil || !cmd.HasSubCommands() {
		return err
	}
	return cmp.Or(a.wrongPlugin(help.Root(), args), a.knownSubcommand(cmd, rest))
}

func (a *app) knownSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	names := xslices.Map(xslices.Filter(cmd.Commands(), (*cobra.Command).IsAvailableCommand), (*cobra.Command).Name)
	return problem.Usage("%q has no command %q", cmd.CommandPath(), args[0]).Next("%s", problem.Suggest(args[0], names))
}

// commands makes those of the app's plugin.
func (a *app) commands() []*cobra.Command {
	constructors := []func(*app) *cobra.Command{
		newPatchCommand,
		newProvisionCommand,
		newNodeCommand,
		newEtcdCommand,
		newMachineconfigCommand,
		newTalosconfigCommand,
		newImageCommand,
		newShimCommand,
		newVersionCommand,
	}
	if a.plugin == Kubectl {
		constructors = []func(*app) *cobra.Command{
			newInitCommand,
			newAdoptCommand,
			newValidateCommand,
			newSchemaCommand,
			newPlanCommand,
			newUpCommand,
			newListCommand,
			newStatusCommand,
			newDoctorCommand,
			newStopCommand,
			newStartCommand,
			newDownCommand,
			newCCMCommand,
			newVerifyCommand,
			newVerifyNodesCommand,
			newVerifyLBCommand,
			newVerifyVolumeCommand,
			newKubeconfigCommand,
			newCredentialCommand,
			newEnvCommand,
			newExportCommand,
			newVersionCommand,
		}
	}
	return xslices.Map(constructors, func(construct func(*app) *cobra.Command) *cobra.Command { return construct(a) })
}
