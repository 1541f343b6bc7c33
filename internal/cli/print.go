package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"

	"sigs.k8s.io/yaml"

	"github.com/openstack-talos/openstack-talos/internal/cli/ui"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
)

// page collects text for a person. wide is set by -o wide.
type page struct {
	strings.Builder
	wide bool
}

func (w *page) printf(format string, args ...any) { fmt.Fprintf(w, format, args...) }
func (w *page) println(args ...any)               { fmt.Fprintln(w, args...) }

// print writes a result to stdout: value, by its json tags, for -o json and
// -o yaml, and else whatever prose writes, with tab-separated cells aligned.
func (a *app) print(value any, prose func(w *page)) error {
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
	text := &page{wide: a.output == outputWide}
	prose(text)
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

func printChanges(w *page, changes []cluster.Change, whole bool) {
	for _, change := range changes {
		detail := change.Detail
		if !whole {
			detail = shorten(detail)
		}
		if change.Disruptive {
			detail += " (disruptive)"
		}
		w.printf("  %s %s\t%s\n", changeSigns[change.Action], strings.TrimSpace(change.Kind+" "+change.Name), detail)
	}
}

// table writes the tab-separated titles, with those that -o wide adds, and returns
// the function that writes a row. empty stands in a cell that has no text.
func (w *page) table(titles, wideTitles, empty string) func(cells ...string) {
	if w.wide {
		titles += "\t" + wideTitles
	}
	w.println(titles)
	return func(cells ...string) {
		cells = cells[:strings.Count(titles, "\t")+1]
		for i := range cells {
			cells[i] = cmp.Or(cells[i], empty)
		}
		w.println(strings.Join(cells, "\t"))
	}
}

func printServers(w *page, nodes []cluster.Node) {
	row := w.table("NODE\tSERVER\tADDRESS\tZONE\tFLAVOR", "SERVER ID", "-")
	for _, n := range nodes {
		row(n.Name, n.Status, n.Address, n.Zone, n.Flavor, n.ServerID)
	}
}

// printNodes is printServers with what Kubernetes knows.
func printNodes(w *page, nodes []cluster.Node) {
	titles := "NODE\tSERVER\tREADY\tADDRESS\tZONE\tFLAVOR\tTALOS\tKUBELET"
	anyScaled := slices.ContainsFunc(nodes, func(n cluster.Node) bool { return n.Scaled })
	if anyScaled {
		titles += "\tSCALED"
	}
	row := w.table(titles, "SERVER ID\tPROVIDER ID", "-")
	for _, n := range nodes {
		ready := ""
		if n.Ready != nil {
			ready = map[bool]string{true: "yes", false: "no"}[*n.Ready]
		}
		cells := []string{n.Name, n.Status, ready, n.Address, n.Zone, n.Flavor, n.TalosVersion, n.KubeletVersion}
		if anyScaled {
			cells = append(cells, describeScaled(n))
		}
		row(append(cells, n.ServerID, n.ProviderID)...)
	}
}

func describeScaled(n cluster.Node) string {
	switch {
	case !n.Scaled:
		return ""
	case n.Outdated && n.Phase == api.PhaseRunning:
		return "outdated"
	}
	return cmp.Or(string(n.Phase), "yes")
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
