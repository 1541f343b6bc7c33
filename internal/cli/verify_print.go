package cli

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/diagnose/verify"
)

// printChecks writes the evidence and the outcomes as tables for a.print. It
// leaves causes and next steps to Result.Err, so that each is told once.
func printChecks(w io.Writer, results []verify.Result, wide bool) {
	// A row holds its first cells always, and the rest only if wide.
	row := func(always int, cells ...string) {
		if !wide {
			cells = cells[:always]
		}
		for i := range cells {
			cells[i] = cmp.Or(cells[i], "<none>")
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	for _, result := range results {
		if len(result.Nodes) > 0 {
			row(4, "NODE", "READY", "PROVIDER-ID", "RESULT", "SERVER", "SERVER-ID", "SERVER-STATUS", "ADDRESS", "ZONE")
			for _, node := range result.Nodes {
				row(4, node.Name, strconv.FormatBool(node.Ready), node.ProviderID, cmp.Or(string(node.Code), "ok"),
					node.ServerName, node.ServerID, node.ServerStatus, node.Address, node.Zone)
			}
			fmt.Fprintln(w)
		}
		if lb := result.LoadBalancer; lb != nil && lb.ID != "" {
			row(4, "LOAD-BALANCER", "ADDRESS", "ANSWERS", "REMOVED", "PROVIDER", "NODE-PORT", "NAMESPACE")
			row(4, lb.ID, lb.Address, strconv.Itoa(lb.Requests), strconv.FormatBool(lb.Removed), lb.Provider, strconv.Itoa(lb.NodePort), lb.Namespace)
			fmt.Fprintln(w)
		}
		if v := result.Volume; v != nil && v.ID != "" {
			row(4, "VOLUME", "CLASS", "READ-BACK", "REMOVED", "TYPE", "ZONE", "WRITTEN-ON", "READ-ON", "NAMESPACE")
			row(4, v.ID, v.StorageClass, strconv.FormatBool(v.ReadBack), strconv.FormatBool(v.Removed), v.Type, v.Zone, v.WrittenOn, v.ReadOn, v.Namespace)
			fmt.Fprintln(w)
		}
	}
	words := map[verify.Outcome]string{verify.NotApplicable: "not applicable", verify.NotRun: "not run"}
	row(3, "CHECK", "OUTCOME", "SUMMARY", "TIME")
	for _, result := range results {
		row(3, result.Name, cmp.Or(words[result.Outcome], string(result.Outcome)), result.Summary, fmt.Sprintf("%.1fs", result.Seconds))
	}
}
