package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
)

// nodeTable returns the running nodes if any of them changes, and the changes that their rows do not tell.
// A new node has no row, as it is among the changes with its server.
func nodeTable(plan *cluster.Plan) (rows []cluster.NodeChange, others []cluster.Change) {
	rows = slices.DeleteFunc(slices.Clone(plan.Nodes), func(node cluster.NodeChange) bool { return node.Action == roll.Create })
	if !slices.ContainsFunc(rows, func(node cluster.NodeChange) bool { return node.Action != roll.None }) {
		return nil, plan.Changes
	}
	for _, change := range plan.Changes {
		told := slices.ContainsFunc(rows, func(node cluster.NodeChange) bool {
			return change.Kind == "node" && node.Node == change.Name && node.Action != roll.None && node.Action != roll.Unknown
		})
		if !told {
			others = append(others, change)
		}
	}
	return rows, others
}

func printNodeChanges(w io.Writer, nodes []cluster.NodeChange) {
	if len(nodes) == 0 {
		return
	}
	fmt.Fprintln(w, "\nNODE\tACTION\tWHY")
	for _, node := range nodes {
		why := node.Reason
		if len(node.LocalVolumes) > 0 {
			why += "; DESTROYS " + strings.Join(node.LocalVolumes, ", ") + ", which takes --delete-local-data"
		}
		fmt.Fprintf(w, "%s\t%s\t%s\n", node.Node, node.Action, why)
	}
	printConfigDiffs(w, nodes)
}

// printConfigDiffs shows a diff once, under all the nodes that have it.
func printConfigDiffs(w io.Writer, nodes []cluster.NodeChange) {
	var diffs []string
	users := map[string][]string{}
	for _, node := range nodes {
		diff := strings.ReplaceAll(strings.Join(node.Diff, "\n  "), "\t", " ")
		if diff != "" && users[diff] == nil {
			diffs = append(diffs, diff)
		}
		users[diff] = append(users[diff], node.Node)
	}
	for _, diff := range diffs {
		fmt.Fprintf(w, "\nMachine config of %s:\n  %s\n", problem.List(users[diff]), diff)
	}
}
