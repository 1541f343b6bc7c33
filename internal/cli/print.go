package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"text/tabwriter"

	"sigs.k8s.io/yaml"

	"github.com/openstack-talos/openstack-talos/internal/cli/ui"
)

// print writes a result to stdout: value, by its json tags, for -o json and
// -o yaml, and else whatever table writes, with tab-separated cells aligned.
func (a *app) print(value any, table func(w io.Writer, wide bool)) error {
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
		_, err = a.out.Write(data)
		return err
	}
	var text, aligned bytes.Buffer
	table(&text, a.output == outputWide)
	columns := tabwriter.NewWriter(&aligned, 0, 0, 3, ' ', 0)
	fmt.Fprint(columns, ui.Printable(text.String()))
	if err := columns.Flush(); err != nil {
		return err
	}
	// A row whose last cell is empty would end in padding.
	_, err := a.out.Write(regexp.MustCompile(`(?m) +$`).ReplaceAll(aligned.Bytes(), nil))
	return err
}
