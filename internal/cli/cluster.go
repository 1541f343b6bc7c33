package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/shell"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/internal/reconcile"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
)

// fileCommand spells a command for the same cluster as this run's.
func (a *app) fileCommand(plugin, args string) string {
	for _, flag := range [][2]string{{"-f", strings.TrimPrefix(a.filename, "./")}, {"--os-cloud", a.osCloud}, {"--state-dir", a.stateDir}} {
		if flag[1] != "" && flag != [2]string{"-f", defaultFilename} {
			args += " " + flag[0] + " " + shell.Quote(flag[1])
		}
	}
	return plugin + " " + args
}

func addBreakLeaseFlag(cmd *cobra.Command, value *bool) {
	cmd.Flags().BoolVar(value, "break-lease", false, "take the cluster's lease from another run, which then stops")
}

// outcome ends the error of a run that writes with its log, and with where the run leaves the user.
func outcome(ctx context.Context, err error, goOn string) error {
	logged, hasLog := errors.AsType[ops.Logged](err)
	if hasLog {
		err = logged.Err
	}
	if unchanged, ok := errors.AsType[reconcile.Unchanged](err); ok {
		err, goOn = unchanged.Unwrap(), "Nothing was changed."
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		err = problem.New("%w", errStopped)
	}
	parts := problem.Split(err)
	last := &parts[len(parts)-1]
	if !strings.HasSuffix((*last).Error(), goOn) {
		*last = fmt.Errorf("%w\n  %s", *last, goOn)
	}
	if hasLog {
		*last = ops.Logged{Err: *last, Path: logged.Path}
	}
	return errors.Join(parts...)
}

var changeSigns = map[string]string{"create": "+", "update": "~", "delete": "-"}

func printChanges(w io.Writer, changes []cluster.Change, wide bool) {
	const usualDetail = 70
	for _, change := range changes {
		detail := change.Detail
		if !wide && len(detail) > usualDetail {
			cut, _, _ := strings.Cut(detail[usualDetail-20:], ", ")
			if cut = detail[:usualDetail-20] + cut; cut != detail {
				detail = cut + ", …"
			}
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
