package cli

import (
	"errors"
	"time"

	"github.com/spf13/cobra"
)

const defaultFilename = "cluster.yaml"

// readTimeout is the default --timeout of a command that only reads.
const readTimeout = 5 * time.Minute

// addFilenameFlag adds -f, for a.filename. cmd.Flags().Changed("filename") tells whether it was given.
func (a *app) addFilenameFlag(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&a.filename, "filename", "f", defaultFilename, "the cluster file")
	_ = cmd.MarkFlagFilename("filename", "yaml", "yml")
}

// addCloudFlag adds --os-cloud, which a.selector passes on.
func (a *app) addCloudFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&a.osCloud, "os-cloud", "", "the clouds.yaml entry to log in with (default: the file's cloud, else $OS_CLOUD)")
}

// addStateDirFlag adds --state-dir, for a.stateDir, which is empty by default.
func (a *app) addStateDirFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&a.stateDir, "state-dir", "", "where the cluster's secrets are kept (default: .openstack-talos/NAME beside the file)")
	_ = cmd.MarkFlagDirname("state-dir")
}

// addClusterFlags adds the three flags that find a cluster: -f, --os-cloud and --state-dir.
func (a *app) addClusterFlags(cmd *cobra.Command) {
	a.addFilenameFlag(cmd)
	a.addCloudFlag(cmd)
	a.addStateDirFlag(cmd)
}

// addOutputFlag adds -o, which a.print and the progress view obey.
func (a *app) addOutputFlag(cmd *cobra.Command) {
	cmd.Flags().VarP(&a.output, "output", "o", "output format: json, yaml or wide")
	_ = cmd.RegisterFlagCompletionFunc("output",
		cobra.FixedCompletions([]string{"json", "yaml", "wide"}, cobra.ShellCompDirectiveNoFileComp))
}

// addYesFlag adds --yes, which a.confirm and a.confirmName obey.
func (a *app) addYesFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&a.yes, "yes", "y", false, "do not ask for confirmation")
}

// addTimeoutFlag adds --timeout, which bounds cmd.Context() and is in a.timeout. Zero turns it off.
func (a *app) addTimeoutFlag(cmd *cobra.Command, byDefault time.Duration) {
	// Not bound to a.timeout here, as each command has a default of its own.
	cmd.Flags().Duration("timeout", byDefault, "give up after this long, such as 90s or 20m; 0 means no timeout")
	_ = cmd.Flags().SetAnnotation("timeout", boundsContext, nil)
}

// boundsContext tells the shared --timeout from a command's own flag of that name.
const boundsContext = "bounds-context"

type outputFormat string

const (
	outputJSON outputFormat = "json"
	outputYAML outputFormat = "yaml"
	outputWide outputFormat = "wide"
)

// structured reports whether stdout is for a program, so that no prose may go there.
func (f outputFormat) structured() bool { return f == outputJSON || f == outputYAML }

func (f *outputFormat) String() string { return string(*f) }
func (f *outputFormat) Type() string   { return "format" }

func (f *outputFormat) Set(value string) error {
	switch format := outputFormat(value); format {
	case outputJSON, outputYAML, outputWide:
		*f = format
		return nil
	}
	return errors.New("choose json, yaml or wide")
}

func addBreakLeaseFlag(cmd *cobra.Command, value *bool) {
	cmd.Flags().BoolVar(value, "break-lease", false, "take the cluster's lease from another run, which then stops")
}

// optionalArgument returns a command's one argument, or "" without one.
func optionalArgument(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return args[0]
}
