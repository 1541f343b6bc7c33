package cli

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

const defaultFilename = "cluster.yaml"

// flagSet is a set of the flags that several commands take. Their values are fields of app.
type flagSet uint

const (
	filenameFlag flagSet = 1 << iota
	cloudFlag
	stateDirFlag
	kubectlFlags
	outputFlag
	yesFlag
	timingsFlag

	// clusterFlags find the cluster of a file, and targetFlags any Talos cluster.
	clusterFlags = filenameFlag | cloudFlag | stateDirFlag
	targetFlags  = clusterFlags | kubectlFlags
)

func (a *app) addFlags(cmd *cobra.Command, set flagSet) {
	flags := cmd.Flags()
	if set&filenameFlag != 0 {
		flags.StringVarP(&a.filename, "filename", "f", defaultFilename, "the cluster file")
		_ = cmd.MarkFlagFilename("filename", "yaml", "yml")
	}
	if set&cloudFlag != 0 {
		flags.StringVar(&a.osCloud, "os-cloud", "", "the clouds.yaml entry to log in with (default: the file's cloud, else $OS_CLOUD)")
	}
	if set&stateDirFlag != 0 {
		flags.StringVar(&a.stateDir, "state-dir", "", "where the cluster's secrets are kept (default: .openstack-talos/NAME beside the file)")
		_ = cmd.MarkFlagDirname("state-dir")
	}
	if set&kubectlFlags != 0 {
		kubectl := genericclioptions.NewConfigFlags(true)
		// Our objects have namespaces of their own, and a token would be a secret among the arguments.
		kubectl.Namespace, kubectl.BearerToken = nil, nil
		kubectl.AddFlags(flags)
		flags.Lookup("cache-dir").DefValue = "~/.kube/cache"
		cmd.PreRun = func(*cobra.Command, []string) { a.kubectl = kubectl }
	}
	if set&outputFlag != 0 {
		flags.VarP(&a.output, "output", "o", "output format: json, yaml or wide")
		completeFlag(cmd, "output", "json", "yaml", "wide")
	}
	if set&yesFlag != 0 {
		flags.BoolVarP(&a.yes, "yes", "y", false, "do not ask for confirmation")
	}
	if set&timingsFlag != 0 {
		flags.BoolVar(&a.timed, "timings", false, "print each step's time, and the critical path")
	}
}

func completeFlag(cmd *cobra.Command, name string, values ...string) {
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
}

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

// argument returns the running command's one argument, or "" without one.
func (a *app) argument() string { return a.flags.Arg(0) }

// refuseRepeats finds a flag that line gives twice, of which pflag has kept the last value alone.
func refuseRepeats(cmd *cobra.Command, line []string) error {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.AddFlagSet(cmd.Flags())
	seen := map[*pflag.Flag]bool{}
	return flags.ParseAll(line, func(flag *pflag.Flag, _ string) error {
		_, isList := flag.Value.(pflag.SliceValue)
		isMap := strings.HasPrefix(flag.Value.Type(), "stringTo")
		if isList || isMap || !seen[flag] {
			seen[flag] = true
			return nil
		}
		name := "--" + flag.Name
		if flag.Shorthand != "" {
			name += " (-" + flag.Shorthand + ")"
		}
		return problem.Usage("%s is given twice", name).Next("It takes one value. Keep one of the two.")
	})
}
