package cli

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/pkg/api"
)

func newStatusCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what there is of a cluster",
		Long: `Show the endpoint, the servers, the Nodes and the cloud controller manager of the
cluster in cluster.yaml, with its versions, etcd's health, the faults of its nodes,
CSI driver, CNI and add-ons, how it differs from the file, and when its certificates
and its cloud credential expire. Without that file, show what Kubernetes
knows of the current context's cluster.

The exit code is 0 whatever the state; "verify" is the command that fails.`,
		Example: a.examples("status", "status -o json"),
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return runStatus(cmd.Context(), a) },
	}
	a.addTargetFlags(cmd)
	a.addOutputFlag(cmd)
	a.addTimeoutFlag(cmd, 5*time.Minute)
	return cmd
}

func runStatus(ctx context.Context, a *app) error {
	c, err := a.selector(ctx).FileOrContext(ctx)
	if err != nil {
		return err
	}
	status, err := c.Status(ctx)
	if err != nil {
		return err
	}
	return a.print(status, func(w io.Writer, wide bool) {
		row := func(title, text string) {
			if text != "" {
				fmt.Fprintf(w, "%s:\t%s\n", title, text)
			}
		}
		row("Cluster", status.Cluster)
		row("ID", status.ID)
		row("State", status.State)
		row("Reason", status.Reason)
		if status.Project != "" {
			row("Project", status.Project+", region "+status.Region)
		}
		if status.TalosVersion != "" {
			row("Versions", "Talos "+status.TalosVersion+", Kubernetes "+status.KubernetesVersion)
		}
		if status.Endpoint != nil {
			row("Endpoint", describeEndpoint(*status.Endpoint))
		}
		row("Load balancer", status.LoadBalancer)
		row("Ingress address", status.IngressAddress)
		if ccm := status.CCM; ccm != nil && ccm.Installed {
			row("CCM", fmt.Sprintf("%d of %d ready, %s", ccm.Ready, ccm.Desired, ccm.Image))
		}
		row("etcd", describeEtcd(status.Etcd))
		row("Faults", describeFaults(status.Faults, "\n\t"))
		row("Drift", describeDrift(status.Drift, a.fileCommand(a.name, "plan")))
		row("Credential", describeCredential(status.Credential, a.fileCommand(a.name, "credential rotate"), time.Now()))
		row("Certificates", describeCertificates(status.Certificates, time.Now()))
		if status.State == api.StateAbsent || status.State == api.StateIncomplete {
			row("Next", a.fileCommand(a.name, "up"))
		}
		if len(status.Nodes) > 0 {
			fmt.Fprintln(w)
			printNodes(w, status.Nodes, true, wide)
		}
	})
}
