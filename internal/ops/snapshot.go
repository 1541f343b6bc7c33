package ops

import (
	"cmp"
	"context"
	"io"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/archive"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/internal/store/bucket"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/backup"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// SnapshotOptions say where a snapshot of etcd comes from and goes to.
type SnapshotOptions struct {
	// Node is a control plane's name or address. The default is etcd's leader.
	Node string
	// Talosconfig is used in place of the state folder and the cloud, with its current context.
	Talosconfig string
	// Out receives the snapshot, else the file, folder or URL at Path, else the state folder.
	Out  io.Writer
	Path string

	// automatic, if set, starts the file's name. Such a snapshot in a store is thinned with the scheduled backups.
	automatic string
}

// Snapshot saves etcd. It takes no lease, as it changes nothing. A cluster without a file needs opts.Talosconfig.
func (c *Cluster) Snapshot(ctx context.Context, opts SnapshotOptions) (*backup.Taken, error) {
	request := backup.Request{Out: opts.Out, Path: opts.Path, Name: "etcd"}
	if c.Spec != nil {
		request.Name, request.Recipients = cmp.Or(opts.automatic, c.Spec.Name), c.Spec.State.AgeRecipients
		if c.Spec.CNI.Name == spec.CNIKubeOVN {
			c.Report.Warn("Kube-OVN's databases are in no snapshot of etcd, so `etcd restore` refuses this cluster")
		}
	}
	if bucket.IsURL(opts.Path) {
		if _, _, err := bucket.Split(opts.Path); err != nil {
			return nil, err
		}
	}
	if opts.Talosconfig != "" {
		return c.snapshotViaTalosconfig(ctx, opts, request)
	}
	folder, observed, err := c.Existing(ctx)
	if err != nil {
		return nil, err
	}
	for _, server := range infra.ControlPlaneServers(observed.Launched()) {
		if !server.Off() {
			request.ControlPlanes = append(request.ControlPlanes, cluster.RefOf(observed, server))
		}
	}
	if err := observed.RefuseStopped(); err != nil && len(request.ControlPlanes) == 0 {
		return nil, err
	} else if len(request.ControlPlanes) == 0 {
		return nil, problem.New("the cluster %s has no control plane that runs", c.Spec.Name).
			Next("Start their servers. If they are lost, bring the cluster back with `%s`.", infra.RestoreCommand(c.Spec))
	}
	if opts.Node != "" {
		if request.Node, err = findControlPlane(request.ControlPlanes, opts.Node); err != nil {
			return nil, err
		}
	}
	if opts.Out == nil && opts.Path == "" {
		if request.Path, err = folder.MakeSnapshots(); err != nil {
			return nil, err
		}
	}
	if bucket.IsURL(opts.Path) {
		if request.Recipients, err = backup.Recipients(folder.Secrets, request.Recipients); err != nil {
			return nil, err
		}
	}
	talosClient, err := c.Via(cluster.RouteOf(folder.Secrets, observed)).DialTalos(ctx)
	if err != nil {
		return nil, err
	}
	defer talosClient.Close()
	backups := archive.Archive{Owner: observed.Owner, Site: archive.SiteOf(observed.ProjectID, observed.Region)}
	if opts.automatic == "" || !bucket.IsURL(opts.Path) {
		return c.takeSnapshot(ctx, talosClient, request, backups)
	}
	if backups.Store, err = c.Bucket(ctx, opts.Path); err != nil {
		return nil, err
	}
	return backups.Save(ctx, c.Report, talosClient, request, backups.ScheduledName(time.Now()))
}

// takeSnapshot runs the request, or for a URL stores its snapshot there as one of the backups.
func (c *Cluster) takeSnapshot(ctx context.Context, talosClient *talos.Client, request backup.Request, backups archive.Archive) (*backup.Taken, error) {
	if !bucket.IsURL(request.Path) {
		return request.Run(ctx, c.Report, talosClient)
	}
	prefix, name, err := bucket.Split(request.Path)
	if err != nil {
		return nil, err
	}
	if !archive.NamesObject(name) {
		prefix, name = request.Path, backups.ManualName(time.Now())
	} else if named, ok := archive.Parse(bucket.Object{Name: name}); ok && !named.Manual {
		return nil, problem.Usage("%s is named like a scheduled backup, and would be thinned with them", name).Next("Choose another name, or leave it out.")
	}
	if backups.Store, err = c.Bucket(ctx, prefix); err != nil {
		return nil, err
	}
	return backups.Save(ctx, c.Report, talosClient, request, name)
}

// snapshotViaTalosconfig ignores the talosconfig's nodes, which a replacement of the control planes outdates.
func (c *Cluster) snapshotViaTalosconfig(ctx context.Context, opts SnapshotOptions, request backup.Request) (*backup.Taken, error) {
	if opts.Out == nil && opts.Path == "" {
		return nil, problem.Usage("with --talosconfig the state folder is not used").Next("Name a file or a folder for the snapshot, or - for stdout.")
	}
	if bucket.IsURL(opts.Path) && len(request.Recipients) == 0 {
		return nil, problem.Usage("a snapshot in an object store is always encrypted, and with --talosconfig the cluster's own key is not at hand").
			Next("Leave the flag out, or set state.ageRecipients in cluster.yaml.")
	}
	target, err := Talosconfig{Path: opts.Talosconfig}.route(c.Target)
	if err != nil {
		return nil, problem.Usage("read the talosconfig: %w", err)
	}
	if c.Spec == nil {
		target.Dial = nil // gRPC follows HTTPS_PROXY only with its own dialer.
	}
	talosClient, err := target.DialTalos(ctx)
	if err != nil {
		return nil, problem.Usage("%s: %w", opts.Talosconfig, err)
	}
	defer talosClient.Close()
	request.Node = talos.NodeRef{Name: opts.Node, Address: opts.Node}
	return c.takeSnapshot(ctx, talosClient, request, archive.Archive{Owner: owner.ID{Name: request.Name, ClusterID: archive.UnknownID}})
}

// findControlPlane looks up what --nodes names.
func findControlPlane(controlPlanes []talos.NodeRef, given string) (talos.NodeRef, error) {
	var known []string
	for _, ref := range controlPlanes {
		known = append(known, ref.Name+" ("+ref.Address+")")
		if ref.Name == given || ref.Address == given {
			return ref, nil
		}
	}
	return talos.NodeRef{}, problem.Usage("--nodes names %q, which is no control plane that runs", given).
		Next("Leave the flag out, or choose among %s.", problem.List(known))
}
