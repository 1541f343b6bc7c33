package cli

import (
	"fmt"
	"html"
	"regexp"
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cli/ui"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

const (
	// longestComment leaves a job room for a few lines of its own within GitHub's 65,536 characters.
	longestComment = 60_000
	// longestText keeps one value from crowding out the rest.
	longestText = 1000
	leftOut     = "**%s left out, to fit a comment.** The output of `plan` has all.\n\n"
)

// section is a part of a comment. It loses lines from its end if the comment would be too long.
type section struct {
	open  string
	lines []string
	close string
}

// comment joins the sections that have lines. The earlier ones get room first.
func comment(sections ...section) string {
	var text strings.Builder
	dropped := 0
	for _, s := range sections {
		room, kept := longestComment-len(leftOut)-20-text.Len()-len(s.open)-len(s.close), 0
		for kept < len(s.lines) && len(s.lines[kept])+1 < room {
			room -= len(s.lines[kept]) + 1
			kept++
		}
		dropped += len(s.lines) - kept
		if kept > 0 {
			text.WriteString(s.open + strings.Join(s.lines[:kept], "\n") + "\n" + s.close + "\n")
		}
	}
	if dropped > 0 {
		fmt.Fprintf(&text, leftOut, problem.Count(dropped, "line"))
	}
	return strings.TrimSuffix(text.String(), "\n")
}

var (
	// markup is what GitHub or GitLab may take for formatting, HTML, a link, math, a reference, or the start of a list.
	markup = regexp.MustCompile("[\\\\`*_~\\[\\]{}<>|&$!%^#]|://|^[-+]")
	// mention is what GitHub would notify or link in spite of a backslash. A zero-width space keeps it from that.
	mention   = regexp.MustCompile(`([@#])(\w)`)
	backticks = regexp.MustCompile("`+")
)

// clip makes one line of bounded length.
func clip(text string) string {
	text = strings.NewReplacer("\n", " ", "\t", " ").Replace(ui.Printable(text))
	if len(text) > longestText {
		return strings.ToValidUTF8(text[:longestText], "") + "…"
	}
	return text
}

// escape keeps text as it is, within a line of Markdown or a table's cell.
func escape(text string) string {
	return mention.ReplaceAllString(markup.ReplaceAllString(clip(text), `\$0`), "$1&#8203;$2")
}

// bullets makes a list. An entry cannot start a block of its own, nor be one of GitLab's quick actions.
func bullets(heading string, entries []string) section {
	return section{open: "**" + heading + "**\n\n", lines: xslices.Map(entries, func(entry string) string { return "- " + escape(entry) })}
}

// folded shows lines as they are, in a block that opens on a click.
func folded(summary string, lines []string) section {
	fence := "```"
	lines = xslices.Map(lines, clip)
	for _, run := range backticks.FindAllString(strings.Join(lines, "\n"), -1) {
		fence = max(fence, run+"`")
	}
	return section{"<details><summary>" + html.EscapeString(clip(summary)) + "</summary>\n\n" + fence + "diff\n", lines, fence + "\n\n</details>\n"}
}

// markdownPlan is a plan as a comment on a pull request. What a reviewer must not miss comes first.
func markdownPlan(plan *api.Plan) string {
	diffs := diffsOf(plan.Nodes)
	sections := []section{
		{lines: []string{
			"### " + escape(plan.Cluster) + ": " + verdict(plan), "",
			escape(fmt.Sprintf("Project %s, region %s: Talos %s, Kubernetes %s", plan.Project, plan.Region, plan.TalosVersion, plan.KubernetesVersion)),
		}},
		bullets("⚠️ Data is lost, which takes `--delete-local-data`", xslices.Map(plan.Losses, api.Loss.String)),
		bullets("Not compared, so there may be more changes", xslices.Map(plan.Unchecked, func(u api.Unchecked) string { return u.Reason + ". " + u.Next })),
		bullets("The cluster is not healthy, and `up` does not fix this", xslices.Map(plan.Faults, func(f api.Finding) string { return f.String() + ". " + f.Next })),
		changeTable(plan, diffs),
		bullets("Left for a later run", left(plan.Scope)),
		bullets("Warnings", plan.Warnings),
	}
	for i, diff := range diffs {
		sections = append(sections, folded(diffs.title(i), diff.lines))
	}
	for _, release := range plan.Releases {
		// The signs must start a line to be coloured.
		lines := xslices.Map(release.Diff, func(line string) string { return strings.TrimPrefix(line, "  ") })
		sections = append(sections, folded("Release "+release.Name+" in "+release.Namespace, lines))
	}
	return comment(sections...)
}

// changeTable has a row for each change, the disruptive ones first.
func changeTable(plan *api.Plan, diffs configDiffs) section {
	var first, rest []string
	row := func(action string, disruptive bool, cells ...string) {
		line := " | " + strings.Join(xslices.Map(cells, escape), " | ") + " |"
		if disruptive {
			first = append(first, "| ⚠️ **"+action+"**"+line)
		} else {
			rest = append(rest, "| "+action+line)
		}
	}
	nodes, others := nodeTable(plan)
	for _, node := range nodes {
		if node.Action != api.NodeNone {
			disruptive := slices.ContainsFunc(plan.Changes, func(change api.Change) bool { return tells(node, change) && change.Disruptive })
			row(string(node.Action), disruptive, "node", node.Node, diffs.why(node))
		}
	}
	for _, change := range others {
		row(string(change.Operation), change.Disruptive, change.Kind, change.Name, change.Detail)
	}
	return section{open: "| Action | Resource | Name | Detail |\n|---|---|---|---|\n", lines: append(first, rest...)}
}

func left(scope *api.Scope) []string {
	if scope == nil {
		return nil
	}
	nodes := xslices.Map(scope.Left, func(node api.NodeChange) string {
		return strings.TrimSuffix(fmt.Sprintf("%s %s: %s", node.Action, node.Node, node.Reason), ": ")
	})
	return append(nodes, "any edits of the releases and the controller, which were not compared")
}

// verdict never says that there are no changes if a part was not compared.
func verdict(plan *api.Plan) string {
	var parts []string
	if len(plan.Changes) > 0 {
		parts = append(parts, problem.Count(len(plan.Changes), "change"))
	}
	if disruptive := len(xslices.Filter(plan.Changes, func(change api.Change) bool { return change.Disruptive })); disruptive > 0 {
		parts = append(parts, fmt.Sprintf("%d disruptive", disruptive))
	}
	if len(plan.Unchecked) > 0 {
		parts = append(parts, problem.Count(len(plan.Unchecked), "part")+" not compared")
	}
	if len(parts) == 0 {
		parts = append(parts, "no changes")
	}
	if plan.Scope != nil {
		parts[0] += " within" + escape(planScopeFlags(plan))
	}
	if len(plan.Faults) > 0 {
		parts = append(parts, "not healthy")
	}
	return strings.Join(parts, ", ")
}

// markdownRefusal is the comment for a file that has no plan, so that a job does not post an empty one.
func markdownRefusal(cluster string, err error) string {
	return comment(
		section{lines: []string{"### " + escape(cluster) + ": cannot be applied"}},
		bullets("What stops `up`", xslices.Map(problem.Split(err), problem.OneLine)),
	)
}
