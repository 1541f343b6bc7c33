package cli

import (
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/shell"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// addScopeFlags refuses the values that would mean no bound at all, as a script's unset variable gives them.
func (o *upOptions) addScopeFlags(cmd *cobra.Command) {
	cmd.Flags().Var((*poolNames)(&o.Pools), "pool", "change only the nodes of these pools; "+spec.ControlPlanePool+" is the control plane")
	cmd.Flags().Var((*nodeLimit)(&o.Limit), "limit", "create, change, replace or remove at most this many nodes")
}

// poolNames is a pflag.SliceValue, so that the flag may be repeated.
type poolNames []string

func (p *poolNames) String() string     { return strings.Join(*p, ",") }
func (p *poolNames) Type() string       { return "names" }
func (p *poolNames) GetSlice() []string { return *p }

func (p *poolNames) Append(name string) error { return p.Set(name) }

func (p *poolNames) Replace(names []string) error {
	*p = names
	return nil
}

func (p *poolNames) Set(value string) error {
	for name := range strings.SplitSeq(value, ",") {
		if name = strings.TrimSpace(name); name == "" {
			return errors.New("name a pool")
		}
		*p = append(*p, name)
	}
	return nil
}

type nodeLimit int

func (l *nodeLimit) String() string { return strconv.Itoa(int(*l)) }
func (l *nodeLimit) Type() string   { return "count" }

func (l *nodeLimit) Set(value string) error {
	count, err := strconv.Atoi(value)
	if err != nil || count < 1 {
		return errors.New("give a number of nodes, 1 or more")
	}
	*l = nodeLimit(count)
	return nil
}

// scopeFlags returns the flags that give a run these bounds, each after a space.
func scopeFlags(pools []string, limit int) (flags string) {
	if len(pools) > 0 {
		flags += " --pool " + shell.Quote(strings.Join(pools, ","))
	}
	if limit > 0 {
		flags += " --limit " + strconv.Itoa(limit)
	}
	return flags
}

// planScopeFlags is scopeFlags for a plan.
func planScopeFlags(plan *api.Plan) string {
	if plan.Scope == nil {
		return ""
	}
	return scopeFlags(plan.Scope.Pools, plan.Scope.Limit)
}

// printLeft says what a limited run leaves. The scope is nil for any other.
func printLeft(w *page, scope *api.Scope) {
	if scope == nil {
		return
	}
	var kinds []string
	nodes := map[string][]string{}
	for _, change := range scope.Left {
		kind := string(change.Action)
		if change.Action == api.NodeCreate {
			kind += " in " + change.Node
		}
		if nodes[kind] == nil {
			kinds = append(kinds, kind)
		}
		nodes[kind] = append(nodes[kind], change.Node)
	}
	w.println("\nLeft for a later run:")
	for _, kind := range kinds {
		if strings.HasPrefix(kind, string(api.NodeCreate)) {
			w.printf("  %s\t%s\n", kind, problem.Count(len(nodes[kind]), "node"))
		} else {
			w.printf("  %s\t%s\n", kind, problem.List(nodes[kind]))
		}
	}
	w.println("  Any edits of the CCM, the CSI driver, the CNI, the add-ons and the controller, which were not compared")
}
