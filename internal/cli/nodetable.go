package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// nodeTable divides a plan so that it names each node once: rows has the running nodes if any of them
// changes, and others the changes that the rows do not tell. A new node is among those, by its server.
func nodeTable(plan *api.Plan) (rows []api.NodeChange, others []api.Change) {
	rows = xslices.Filter(plan.Nodes, func(node api.NodeChange) bool {
		named := slices.ContainsFunc(plan.Changes, func(change api.Change) bool { return change.Subject == node.Node }) ||
			plan.Scope != nil && slices.ContainsFunc(plan.Scope.Left, func(left api.NodeChange) bool { return left.Node == node.Node })
		return node.Action != api.NodeCreate && (!named || node.Action != api.NodeNone && node.Action != api.NodeUnknown)
	})
	if !slices.ContainsFunc(rows, func(node api.NodeChange) bool { return node.Action != api.NodeNone }) {
		rows = nil
	}
	for _, change := range foldNewNodes(plan.Changes) {
		if !slices.ContainsFunc(rows, func(node api.NodeChange) bool { return tells(node, change) }) {
			others = append(others, change)
		}
	}
	return rows, others
}

// foldNewNodes sums up what is made for new nodes besides their servers, such as ports and floating IPs.
func foldNewNodes(changes []api.Change) (folded []api.Change) {
	isNew := map[string]bool{}
	for _, change := range changes {
		if change.Resource == api.ResourceServer && change.Operation == api.OperationCreate {
			isNew[change.Subject] = true
		}
	}
	for _, change := range changes {
		if change.Count == 0 && (!isNew[change.Subject] || change.Resource == api.ResourceServer) {
			folded = append(folded, change)
			continue
		}
		at := slices.IndexFunc(folded, func(sum api.Change) bool {
			return sum.Count > 0 && sum.Kind == change.Kind && sum.Action == change.Action && sum.Detail == change.Detail
		})
		if change.Count = max(change.Count, 1); at < 0 {
			at, folded = len(folded), append(folded, change)
		} else {
			folded[at].Count += change.Count
		}
		folded[at].Name, folded[at].Subject = "of "+problem.Count(folded[at].Count, "node"), ""
	}
	return folded
}

// tells reports whether a node's row says what a change does.
func tells(node api.NodeChange, change api.Change) bool {
	operations := map[api.NodeAction]api.Operation{api.NodeLive: api.OperationUpdate, api.NodeRemove: api.OperationDelete}
	return change.Resource == api.ResourceNode && change.Subject == node.Node &&
		change.Operation == cmp.Or(operations[node.Action], api.Operation(node.Action))
}

func printNodeChanges(w *page, nodes []api.NodeChange) {
	if len(nodes) == 0 {
		return
	}
	diffs := diffsOf(nodes)
	w.println("\nNODE\tACTION\tWHY")
	for _, node := range nodes {
		w.printf("%s\t%s\t%s\n", node.Node, node.Action, diffs.why(node))
	}
	for i, diff := range diffs {
		printDiff(w, diffs.title(i), diff.lines)
	}
}

func printDiff(w *page, title string, lines []string) {
	w.printf("\n%s:\n  %s\n", title, strings.ReplaceAll(strings.Join(lines, "\n  "), "\t", " "))
}

// configDiffs holds each diff of machine configs once, with the nodes that have it.
type configDiffs []configDiff

type configDiff struct{ lines, nodes []string }

func diffsOf(nodes []api.NodeChange) (diffs configDiffs) {
	for _, node := range nodes {
		if at := diffs.index(node); at >= 0 {
			diffs[at].nodes = append(diffs[at].nodes, node.Node)
		} else if len(node.Diff) > 0 {
			diffs = append(diffs, configDiff{node.Diff, []string{node.Node}})
		}
	}
	return diffs
}

func (d configDiffs) index(node api.NodeChange) int {
	return slices.IndexFunc(d, func(diff configDiff) bool { return slices.Equal(diff.lines, node.Diff) })
}

func (d configDiffs) title(i int) string {
	return fmt.Sprintf("Diff %d, the machine config of %s", i+1, problem.Count(len(d[i].nodes), "node"))
}

// why is a node's reason, with the number of its diff and what it loses.
func (d configDiffs) why(node api.NodeChange) string {
	why := node.Reason
	if at := d.index(node); at >= 0 {
		why += fmt.Sprintf(" (diff %d)", at+1)
	}
	if len(node.LocalVolumes) > 0 {
		why += "; DESTROYS " + strings.Join(node.LocalVolumes, ", ") + ", which takes --delete-local-data"
	}
	return why
}
