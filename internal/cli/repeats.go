package cli

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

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
