package cli

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

func newListCommand(a *app) *cobra.Command {
	return a.newCommand(commandSpec{
		Use:   "list",
		Short: "List the project's clusters",
		Long: `List the clusters that were built or adopted in the login's project and region.
It needs no file, no state and no more than the role reader. The state goes by
the servers alone; "status" asks the cluster too.

If there is a cluster.yaml, its cloud and region are the default.`,
		Example: a.examples("list", "list --os-cloud prod -o json"),
		Flags:   filenameFlag | cloudFlag | outputFlag,
		Timeout: readTimeout,
		Open:    ops.Selector.OwnFileIfAny,
		OnCluster: func(ctx context.Context, c *ops.Cluster) error {
			clusters, err := c.List(ctx)
			if err != nil {
				return err
			}
			return a.print(clusters, func(w *page) { printClusters(w, clusters) })
		},
	})
}

func printClusters(w *page, clusters []api.Listed) {
	if len(clusters) == 0 {
		w.println("The project has no cluster.")
		return
	}
	row := w.table("NAME\tID\tSTATE\tCONTROL PLANES\tWORKERS\tTALOS\tKUBERNETES\tAGE\tNOTES", "CREATED", "-")
	for _, c := range clusters {
		var age, created string
		if !c.Created.IsZero() {
			age, created = duration.HumanDuration(max(time.Since(c.Created), 0)), c.Created.UTC().Format(time.RFC3339)
		}
		var notes []string
		if c.Adopted {
			notes = append(notes, "adopted")
		}
		if c.DeletionProtection {
			notes = append(notes, "protected")
		}
		if c.Reason != "" {
			notes = append(notes, c.Reason)
		}
		row(c.Cluster, c.ID, c.State, strconv.Itoa(c.ControlPlanes), strconv.Itoa(c.Workers), c.TalosVersion, c.KubernetesVersion, age, strings.Join(notes, "; "), created)
	}
}
