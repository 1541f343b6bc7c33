package cli

import (
	"context"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// printUnchecked tells each next step once, below the last part that it is for.
func printUnchecked(w *page, parts []api.Unchecked) {
	if len(parts) > 0 {
		w.println("\nNot compared:")
	}
	for i, part := range parts {
		w.printf("  ? %s\n", strings.Join(strings.Fields(part.Reason), " "))
		if i+1 == len(parts) || parts[i+1].Next != part.Next {
			w.printf("    %s\n", part.Next)
		}
	}
}

// refuseUnchecked is for --exit-code. A login that may write is meant to have the
// secrets too, so a nightly job that has lost its age key fails, and does not check less.
func refuseUnchecked(ctx context.Context, c *ops.Cluster, plan *api.Plan) error {
	if len(plan.Unchecked) == 0 || c.OnlyReads(ctx) {
		return nil
	}
	return problem.WithCode(api.ErrorCheckFailed, problem.New("the cluster was compared only in part, as its secrets cannot be read").
		Next("Give it the state and an age key. To check only what a reader can, use a login with the role reader, or add --allow-unchecked."))
}
