package cli

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/openstack-talos/openstack-talos/pkg/cluster"
)

var changeSigns = map[string]string{"create": "+", "update": "~", "delete": "-"}

// shorten cuts a long detail at the first comma after its opening.
func shorten(detail string) string {
	const longest, kept = 70, 50
	if len(detail) <= longest {
		return detail
	}
	rest, _, found := strings.Cut(detail[kept:], ", ")
	if !found {
		return detail
	}
	return detail[:kept] + rest + ", …"
}

func printChanges(w io.Writer, changes []cluster.Change, wide bool) {
	for _, change := range changes {
		detail := change.Detail
		if !wide {
			detail = shorten(detail)
		}
		if change.Disruptive {
			detail += " (disruptive)"
		}
		fmt.Fprintf(w, "  %s %s\t%s\n", changeSigns[change.Action], strings.TrimSpace(change.Kind+" "+change.Name), detail)
	}
}

func printNodes(w io.Writer, nodes []cluster.Node, withKubernetes, wide bool) {
	columns := []struct {
		title string
		shown bool
		cell  func(cluster.Node) string
	}{
		{"NODE", true, func(n cluster.Node) string { return n.Name }},
		{"SERVER", true, func(n cluster.Node) string { return n.Status }},
		{"READY", withKubernetes, func(n cluster.Node) string {
			if n.Ready == nil {
				return ""
			}
			return map[bool]string{true: "yes", false: "no"}[*n.Ready]
		}},
		{"ADDRESS", true, func(n cluster.Node) string { return n.Address }},
		{"ZONE", true, func(n cluster.Node) string { return n.Zone }},
		{"FLAVOR", true, func(n cluster.Node) string { return n.Flavor }},
		{"TALOS", withKubernetes, func(n cluster.Node) string { return n.TalosVersion }},
		{"KUBELET", withKubernetes, func(n cluster.Node) string { return n.KubeletVersion }},
		{"SERVER ID", wide, func(n cluster.Node) string { return n.ServerID }},
		{"PROVIDER ID", wide && withKubernetes, func(n cluster.Node) string { return n.ProviderID }},
	}
	for row := -1; row < len(nodes); row++ {
		var cells []string
		for _, column := range columns {
			switch {
			case !column.shown:
			case row < 0:
				cells = append(cells, column.title)
			default:
				cells = append(cells, cmp.Or(column.cell(nodes[row]), "-"))
			}
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
}

func describeEndpoint(endpoint cluster.Endpoint) string {
	text := string(endpoint.Mode)
	if endpoint.Provider != "" {
		text += " (" + endpoint.Provider + ")"
	}
	if endpoint.URL != "" {
		text = endpoint.URL + ", " + text
	}
	if endpoint.DNS != nil && !endpoint.DNS.InUse {
		text += "; " + endpoint.DNS.Advice()
	}
	return text
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}
