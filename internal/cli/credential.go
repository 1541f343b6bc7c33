package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/ops"
)

func newCredentialCommand(a *app) *cobra.Command {
	return newGroup(&cobra.Command{
		Use: "credential", Short: "Manage the cluster's own cloud credential", Example: a.examples("credential rotate"),
	}, newCredentialRotateCommand(a))
}

func newCredentialRotateCommand(a *app) *cobra.Command {
	var opts ops.RotateOptions
	cmd := a.newCommand(commandSpec{
		Use:   "rotate",
		Short: "Replace the cluster's cloud credential with no gap",
		Long: `Make an application credential, try it, store it in the cluster, and restart the
workloads that read it. The old one is deleted only once they run with the new.
One that you supplied, or that only a colleague can delete, is listed instead.
The controller's own credential is replaced too.

You can stop the command at any time; running it again, or "up", finishes it.`,
		Example: a.examples("credential rotate", "# With a credential from the dashboard", "credential rotate --credential-cloud demo-ccm --yes"),
		Flags:   clusterFlags | outputFlag | yesFlag,
		Timeout: 30 * time.Minute,
		OnCluster: func(ctx context.Context, c *ops.Cluster) error {
			opts.Approve = func() error {
				return a.confirm(ctx, fmt.Sprintf("Replace the cloud credential of the cluster %s, and restart the pods that read it?", c.Spec.Name))
			}
			done, err := c.RotateCredential(ctx, opts)
			if err != nil {
				return outcome(ctx, err, "A credential that pods still use is never deleted, so it is safe to run the command again.")
			}
			return a.print(done, func(w *page) {
				w.printf("Credential:\t%s\nRestarted:\t%s\n", cmp.Or(done.Credential.ID, "a password"), strings.Join(done.Restarted, ", "))
				deleted, left := done.Deleted, done.Left
				if other := done.Controller; other != nil {
					w.printf("Controller's:\t%s\n", cmp.Or(other.Credential.ID, "a password"))
					deleted, left = slices.Concat(deleted, other.Deleted), slices.Concat(left, other.Left)
				}
				for _, old := range deleted {
					w.printf("Deleted:\t%s\n", old.ID)
				}
				for _, old := range left {
					w.printf("Left:\t%s, as %s\n", old.ID, old.Reason)
				}
			})
		},
	})
	addBreakLeaseFlag(cmd, &opts.BreakLease)
	cmd.Flags().StringVar(&opts.CredentialCloud, "credential-cloud", "",
		"a clouds.yaml entry with the new credential (default: the file's ccm.credentialCloud, else one is made)")
	cmd.Flags().BoolVar(&opts.AllowPassword, "allow-password", false, "let a password enter the cluster if no application credential can")
	return cmd
}
