package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/siderolabs/gen/xslices"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
)

func newStatusCommand(a *app) *cobra.Command {
	return a.newCommand(commandSpec{
		Use:   "status",
		Short: "Show what there is of a cluster",
		Long: `Show the endpoint, the servers, the Nodes and the cloud controller manager of the
cluster in cluster.yaml, with its versions, etcd's health, the faults of its nodes,
CSI driver, CNI and add-ons, how it differs from the file, and when its certificates
and its cloud credential expire. Without that file, show what Kubernetes
knows of the current context's cluster. Without the cluster's secrets, show what a
reader can see, and list what was not compared.

The exit code is 1 if a scheduled backup is overdue, and otherwise 0 whatever the
state; "verify" is the command that checks.`,
		Example:   a.examples("status", "status -o json"),
		Flags:     targetFlags | outputFlag,
		Timeout:   readTimeout,
		Open:      ops.Selector.FileOrContext,
		OnCluster: a.runStatus,
	})
}

func (a *app) runStatus(ctx context.Context, c *ops.Cluster) error {
	status, err := c.Status(ctx)
	if err != nil {
		return err
	}
	err = a.print(status, func(w *page) {
		row := func(title, text string) {
			if text != "" {
				w.printf("%s:\t%s\n", title, text)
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
		row("Controller", describeController(status.Controller))
		row("Pools", strings.Join(xslices.Map(status.Pools, describePool), "\n\t"))
		row("etcd", describeEtcd(status.Etcd))
		row("Backup", describeBackup(status.Backup))
		row("Faults", describeFaults(status.Faults, "\n\t"))
		row("Drift", describeDrift(status.Drift, len(status.Unchecked) > 0, a.fileCommand(a.name, "plan")))
		row("Credential", describeCredential(status.Credential, a.fileCommand(a.name, "credential rotate")))
		row("Certificates", describeCertificates(status.Certificates))
		if status.State == api.StateAbsent || status.State == api.StateIncomplete {
			row("Next", a.fileCommand(a.name, "up"))
		}
		if status.State == api.StateStopped {
			row("Next", a.fileCommand(a.name, "start"))
		}
		if len(status.Nodes) > 0 {
			w.println()
			printNodes(w, status.Nodes)
		}
		printUnchecked(w, status.Unchecked)
	})
	if err == nil && status.Backup != nil && status.Backup.Overdue {
		return problem.WithCode(api.ErrorBackupOverdue, problem.New("a backup is overdue").Next("%q says why.", a.fileCommand(a.name, "doctor")))
	}
	return err
}

// The describe functions return "" for what was not looked at. Further lines start with a tab.

func describeDrift(drift *cluster.Drift, partial bool, plan string) string {
	switch {
	case drift == nil:
		return ""
	case drift.Problem != "":
		return "unknown: " + strings.ReplaceAll(drift.Problem, "\n", "\n\t")
	case len(drift.Changes) == 0 && partial:
		return "none in what was compared"
	case len(drift.Changes) == 0:
		return "none"
	}
	names := xslices.Map(drift.Changes, func(c cluster.Change) string { return strings.TrimSpace(c.Action + " " + c.Kind + " " + c.Name) })
	return fmt.Sprintf("%s; see %q", problem.List(names), plan)
}

func describeFaults(faults []cluster.Fault, newLine string) string {
	return strings.Join(xslices.Map(faults, func(f cluster.Fault) string { return f.String() + newLine + "  " + f.Next }), newLine)
}

func describeController(controller *api.Controller) string {
	switch {
	case controller == nil:
		return ""
	case !controller.Running:
		return "DOWN"
	}
	return strings.TrimSuffix("running, "+controller.Version, ", ")
}

func describePool(pool api.Pool) string {
	text := fmt.Sprintf("%s has %d of at most %d nodes: %d fixed, %d scaled", pool.Name, pool.Fixed+pool.Scaled, pool.Max, pool.Fixed, pool.Scaled)
	if pool.Max == 0 {
		text = pool.Name + " has " + problem.Count(pool.Scaled, "scaled node")
	}
	var parts []string
	add := func(count int, state string) {
		if count > 0 {
			parts = append(parts, fmt.Sprint(count, " ", state))
		}
	}
	add(pool.Starting, "starting")
	add(pool.Leaving, "leaving")
	add(pool.Outdated, "outdated, which the controller replaces")
	if len(parts) > 0 {
		text += " (" + strings.Join(parts, ", ") + ")"
	}
	return text
}

func describeEtcd(etcd *cluster.Etcd) string {
	if etcd == nil {
		return ""
	}
	if etcd.Problem != "" {
		return "unknown: " + etcd.Problem
	}
	healthy, lead, faults := 0, "", ""
	for _, member := range etcd.Members {
		if member.Healthy {
			healthy++
		} else {
			faults += "\n\t" + member.Name + ": " + member.Problem
		}
		if member.Leader {
			lead = ", led by " + member.Name
		}
	}
	for _, name := range etcd.NotJoined {
		faults += "\n\t" + name + ": it is no member"
	}
	if !etcd.Quorum {
		lead = ", no quorum"
	}
	return fmt.Sprintf("%d of %d members healthy%s%s", healthy, len(etcd.Members), lead, faults)
}

func describeBackup(b *api.Backup) string {
	if b == nil {
		return ""
	}
	text := "none is known"
	if b.AgeSeconds != nil {
		text = duration.HumanDuration(time.Duration(*b.AgeSeconds)*time.Second) + " old, " + b.URL
	}
	if b.Overdue {
		text = "OVERDUE: " + text
	}
	if b.Problem != "" {
		text += "\n\tthe store cannot be read: " + b.Problem
	}
	return text
}

func describeCredential(c *cluster.Credential, rotate string) string {
	if c == nil {
		return ""
	}
	text := cmp.Or(c.ID, c.Kind, "the credential")
	if c.Ours {
		text += ", made for the cluster"
	}
	switch {
	case c.State == api.CredentialRefused:
		return fmt.Sprintf("%s, REFUSED by Keystone; run %q", text, rotate)
	case c.Problem != "":
		text += ", " + c.State + ": " + strings.ReplaceAll(c.Problem, "\n", "\n\t")
	case c.Expires.IsZero():
		text += ", never expires"
	default:
		text += ", " + describeExpiry(c.Expires)
	}
	switch {
	case c.Admin:
		text += ", has the role ADMIN; \"up\" replaces it"
	case c.AccessRules:
		text += ", has access rules"
	case c.State == api.CredentialValid:
		text += ", has no access rules"
	}
	if c.Changing {
		text += fmt.Sprintf("\n\ta rotation has not ended; %q finishes it", rotate)
	}
	return text
}

func describeCertificates(all []cluster.Certificate) string {
	lines := xslices.Map(all, func(c cluster.Certificate) string { return c.Name + " " + describeExpiry(c.Expires) })
	return strings.Join(lines, "\n\t")
}

func describeExpiry(at time.Time) string {
	day := at.UTC().Format(time.DateOnly)
	if left := time.Until(at); left > 0 {
		return fmt.Sprintf("expires %s, in %s", day, duration.HumanDuration(left))
	}
	return "EXPIRED " + day
}
