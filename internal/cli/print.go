package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strings"
	"text/tabwriter"

	"sigs.k8s.io/yaml"

	"github.com/openstack-talos/openstack-talos/internal/cli/ui"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
)

// print writes a result to stdout: value, by its json tags, for -o json and
// -o yaml, and else whatever prose writes, with tab-separated cells aligned.
func (a *app) print(value any, prose func(w io.Writer, wide bool)) error {
	switch a.output {
	case outputJSON:
		encoder := json.NewEncoder(a.out)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	case outputYAML:
		data, err := yaml.Marshal(value)
		if err != nil {
			return err
		}
		return a.write(data)
	}
	var text strings.Builder
	prose(&text, a.output == outputWide)
	return a.write([]byte(align(3, ui.Printable(text.String()))))
}

// align lines up tab-separated cells, with at least this much space between them.
func align(padding int, text string) string {
	var aligned strings.Builder
	columns := tabwriter.NewWriter(&aligned, 0, 0, padding, ' ', 0)
	fmt.Fprint(columns, text)
	_ = columns.Flush() // A Builder cannot fail.
	// A row whose last cell is empty would end in padding.
	return regexp.MustCompile(`(?m) +$`).ReplaceAllString(aligned.String(), "")
}

// write sends data to stdout as it is.
func (a *app) write(data []byte) error {
	_, err := a.out.Write(data)
	return err
}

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

// table is the layout of a table for a.print: the tab-separated titles of its usual columns,
// those that -o wide adds, and what stands in an empty cell.
type table struct{ titles, wideTitles, empty string }

// start writes the titles, and returns the function that writes a row.
func (t table) start(w io.Writer, wide bool) func(cells ...string) {
	if wide {
		t.titles += "\t" + t.wideTitles
	}
	fmt.Fprintln(w, t.titles)
	return func(cells ...string) {
		cells = cells[:strings.Count(t.titles, "\t")+1]
		for i := range cells {
			cells[i] = cmp.Or(cells[i], t.empty)
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
}

func printServers(w io.Writer, nodes []cluster.Node, wide bool) {
	row := table{"NODE\tSERVER\tADDRESS\tZONE\tFLAVOR", "SERVER ID", "-"}.start(w, wide)
	for _, n := range nodes {
		row(n.Name, n.Status, n.Address, n.Zone, n.Flavor, n.ServerID)
	}
}

// printNodes is printServers with what Kubernetes knows.
func printNodes(w io.Writer, nodes []cluster.Node, wide bool) {
	row := table{"NODE\tSERVER\tREADY\tADDRESS\tZONE\tFLAVOR\tTALOS\tKUBELET", "SERVER ID\tPROVIDER ID", "-"}.start(w, wide)
	for _, n := range nodes {
		ready := ""
		if n.Ready != nil {
			ready = map[bool]string{true: "yes", false: "no"}[*n.Ready]
		}
		row(n.Name, n.Status, ready, n.Address, n.Zone, n.Flavor, n.TalosVersion, n.KubeletVersion, n.ServerID, n.ProviderID)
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
