package cli

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
)

// referenceCommands lists a plugin's visible commands, itself first.
func referenceCommands(plugin Plugin, name string) []*cobra.Command {
	var all []*cobra.Command
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		all = append(all, cmd)
		for _, child := range cmd.Commands() {
			if child.IsAvailableCommand() {
				visit(child)
			}
		}
	}
	visit(newRootCommand(newApp(plugin, name, nil, io.Discard, io.Discard)))
	return all
}

// sharedFlags returns the flags that several commands take with the same meaning.
// Where one name has several meanings, the most common one is the shared one.
func sharedFlags(commands []*cobra.Command) map[string]*pflag.Flag {
	type meaning struct{ name, usage string }
	uses, most := map[meaning]int{}, map[string]int{}
	shared := map[string]*pflag.Flag{}
	for _, cmd := range commands {
		cmd.NonInheritedFlags().VisitAll(func(flag *pflag.Flag) {
			if flag.Hidden || !cmd.HasParent() {
				return
			}
			key := meaning{flag.Name, flag.Usage}
			uses[key]++
			if uses[key] > max(1, most[flag.Name]) {
				most[flag.Name] = uses[key]
				shared[flag.Name] = flag
			}
		})
	}
	return shared
}

// isKubectlFlag reports whether flag is one of kubectl's own connection flags.
func isKubectlFlag(flag *pflag.Flag) bool {
	kubectl := pflag.NewFlagSet("kubectl", pflag.ContinueOnError)
	genericclioptions.NewConfigFlags(false).AddFlags(kubectl)
	theirs := kubectl.Lookup(flag.Name)
	return theirs != nil && theirs.Usage == flag.Usage
}

// writeSharedFlags describes each shared flag once.
func writeSharedFlags(doc io.Writer, root *cobra.Command, shared map[string]*pflag.Flag) {
	fmt.Fprintf(doc, "\n## Shared flags\n\nEvery command takes:\n\n```text\n%s```\n", root.PersistentFlags().FlagUsages())
	fmt.Fprint(doc, "\nEach command names those of the following that it takes, with its default if that differs.\n\n```text\n")
	var kubectl []string
	for _, name := range slices.Sorted(maps.Keys(shared)) {
		if isKubectlFlag(shared[name]) {
			kubectl = append(kubectl, "`--"+name+"`")
			continue
		}
		// Each gets a set of its own, because flags of different commands may have the same shorthand.
		alone := pflag.NewFlagSet(name, pflag.ContinueOnError)
		alone.AddFlag(shared[name])
		fmt.Fprint(doc, alone.FlagUsages())
	}
	fmt.Fprint(doc, "```\n")
	fmt.Fprintf(doc, "\n\"kubectl's flags\" work as in kubectl: %s.\n", strings.Join(kubectl, ", "))
}

// writeCommand writes a command's help, in which the shared flags are only named.
func writeCommand(doc io.Writer, cmd *cobra.Command, shared map[string]*pflag.Flag) {
	own := pflag.NewFlagSet("own", pflag.ContinueOnError)
	var names []string
	takesKubectlFlags := false
	cmd.NonInheritedFlags().VisitAll(func(flag *pflag.Flag) {
		common := shared[flag.Name]
		switch {
		case common == nil || common.Usage != flag.Usage:
			own.AddFlag(flag)
		case isKubectlFlag(flag):
			takesKubectlFlags = true
		case common.DefValue != flag.DefValue:
			names = append(names, "--"+flag.Name+"="+flag.DefValue)
		default:
			names = append(names, "--"+flag.Name)
		}
	})
	if takesKubectlFlags {
		names = append(names, "kubectl's flags")
	}

	fmt.Fprintf(doc, "\n### %s\n\n```text\n", cmd.CommandPath())
	if usage := strings.TrimSuffix(cmd.UseLine(), " [flags]"); usage != cmd.CommandPath() {
		fmt.Fprintf(doc, "Usage: %s\n\n", usage)
	}
	about := strings.TrimSpace(cmd.Long)
	if about == "" {
		about = cmd.Short + "."
	}
	fmt.Fprintf(doc, "%s\n\nExamples:\n%s\n", about, cmd.Example)
	if flags := own.FlagUsages(); flags != "" {
		fmt.Fprintf(doc, "\nFlags:\n%s", flags)
	}
	if len(names) > 0 {
		fmt.Fprintf(doc, "\nShared flags: %s\n", strings.Join(names, ", "))
	}
	fmt.Fprint(doc, "```\n")
}

func TestGeneratedCommandReference(t *testing.T) {
	var doc strings.Builder
	doc.WriteString(`# Commands

<!-- Generated from the plugins' help by "make generate". -->

Results go to stdout and progress to stderr. With ` + "`-o json`" + `, progress and errors are JSON too, one object a line.

| Exit code | Meaning |
|---|---|
| 0 | Done |
| 1 | Failed |
| 2 | Bad usage, an invalid file, or a question with no terminal and no ` + "`--yes`" + ` |
| 3 | Changes are pending, or the cluster is not healthy (` + "`plan --exit-code`" + `) |
| 130 | Interrupted. The first Ctrl-C lets clean-ups run, and a second ends the process |
`)
	plugins := [][]*cobra.Command{referenceCommands(Kubectl, string(Kubectl)), referenceCommands(Talosctl, string(Talosctl))}
	shared := sharedFlags(slices.Concat(plugins...))
	writeSharedFlags(&doc, plugins[0][0], shared)
	for _, commands := range plugins {
		root := commands[0]
		runnable := slices.DeleteFunc(commands[1:], func(cmd *cobra.Command) bool { return !cmd.Runnable() })
		var links []string
		for _, cmd := range runnable {
			name := strings.TrimPrefix(cmd.CommandPath(), root.CommandPath()+" ")
			links = append(links, fmt.Sprintf("[`%s`](#%s)", name, strings.ReplaceAll(cmd.CommandPath(), " ", "-")))
		}
		fmt.Fprintf(&doc, "\n## %s\n\n%s\n\n%s\n", root.CommandPath(), root.Long, strings.Join(links, ",\n"))
		for _, cmd := range runnable {
			writeCommand(&doc, cmd, shared)
		}
	}

	const path = "../../docs/commands.md"
	if os.Getenv("UPDATE_GOLDEN") != "" {
		if err := os.WriteFile(path, []byte(doc.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	committed, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(committed), doc.String()); diff != "" {
		t.Errorf("docs/commands.md is stale. Run \"make generate\".\n%s", diff)
	}
}

func TestEveryCommandHasAnExampleUnderTheTypedName(t *testing.T) {
	for _, plugin := range []Plugin{Kubectl, Talosctl} {
		for _, cmd := range referenceCommands(plugin, "as typed") {
			if !cmd.Runnable() && cmd.HasParent() {
				continue
			}
			if !strings.Contains(cmd.Example, cmd.CommandPath()) || strings.Contains(cmd.Example, string(plugin)) {
				t.Errorf("%s %s: the examples do not use the typed name:\n%s", plugin, cmd.Name(), cmd.Example)
			}
			if cmd.HasParent() && (cmd.Args == nil || cmd.RunE == nil) {
				t.Errorf("%s %s: it needs Args and RunE, or stray arguments and shared flags are ignored", plugin, cmd.Name())
			}
		}
	}
}
