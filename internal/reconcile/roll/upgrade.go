package roll

import (
	"context"
	"fmt"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// system is the image that a node boots.
type system struct{ version, schematic string }

func (s system) String() string {
	return fmt.Sprintf("Talos %s (schematic %.8s)", s.version, s.schematic)
}

func (j job) readSystem(ctx context.Context, n *node) (found system, err error) {
	err = j.retry(ctx, "the node's version", func(ctx context.Context, p poll) (err error) {
		if found.version, err = p.machine(n).Version(ctx); err != nil {
			return err
		}
		extensions, err := p.machine(n).Extensions(ctx)
		found.schematic = extensions.Schematic()
		return err
	})
	return found, err
}

// pullInstaller finds an installer that the node cannot get while it still has its pods.
func (j job) pullInstaller(ctx context.Context, n *node) (err error) {
	if n.installer, err = j.Installer(ctx, n.subject.Pool, n.subject.Talos); err != nil {
		return err
	}
	next := "Check the nodes' way to the Image Factory, and talos.registryMirrors."
	if n.installer.Mirror != "" {
		next = fmt.Sprintf("Nodes look for it at https://%s. In a run of its own, give talos.registryMirrors the entry `%[1]q: [%q]`.",
			n.installer.Host, n.installer.Mirror)
	}
	return j.pull(ctx, n, n.installer.Image, true, next+" A pool with `upgrade: replace` needs no installer. The node is as it was.")
}

// pull has a node fetch an image. next is what to do if it cannot.
func (j job) pull(ctx context.Context, n *node, image string, system bool, next string) error {
	err := j.await(ctx, n.Name+" to pull "+image, returnTimeout, func(ctx context.Context, p poll) (string, error) {
		return pendingOr(p.machine(n).PullImage(ctx, image, system))
	})
	if err != nil && ctx.Err() == nil && !wait.IsTimeout(err) {
		return problem.New("%s cannot pull %s: %s", n.Name, image, talos.Reason(err)).Next("%s", next)
	}
	return err
}

// upgrade installs another image, and then applies the config for its version.
func (j job) upgrade(ctx context.Context, n *node) error {
	old, err := j.readSystem(ctx, n)
	if err != nil {
		return err
	}
	if old != (system{n.subject.Talos, n.installer.Schematic}) {
		if err := j.tryOut(ctx, n, func() (func() error, error) { return j.install(ctx, n, old) }); err != nil {
			return err
		}
	}
	if err := j.layout.RecordUpgrade(ctx, n.Node, n.subject.Talos); err != nil {
		return err
	}
	err = j.configure(ctx, n)
	if err != nil && ctx.Err() == nil {
		j.task.Warn("%s keeps Talos %s, as only its new config failed", n.Name, n.subject.Talos)
	}
	return err
}

func (j job) install(ctx context.Context, n *node, old system) (undo func() error, _ error) {
	storage, err := j.etcdStorage(ctx, n)
	if err != nil {
		return nil, err
	}
	staged, err := j.stageForUpgrade(ctx, n, old)
	if err != nil {
		return nil, err
	}
	undo = func() error { return j.rollBack(ctx, n, old, staged, storage) }
	upgrade := func(machine talos.Node, ctx context.Context) error { return machine.Upgrade(ctx, n.installer.Image) }
	if err := j.restart(ctx, n, "the upgrade", upgrade); err != nil {
		return undo, err
	}
	now, err := j.readSystem(ctx, n)
	if wanted := (system{n.subject.Talos, n.installer.Schematic}); err == nil && now != wanted {
		err = problem.New("it came back with %s, not %s, so the new version failed to boot and was rolled back", now, wanted).
			Next("Read `talosctl openstack node console %s`.", n.Name)
	}
	return undo, err
}

// stageForUpgrade lets the new image boot with the file's edits, without which an extension
// may never start. That config is made for the old version, so that a rollback can load it.
// If the old version cannot take the file, the edits follow after the boot, and the delivery is nil.
func (j job) stageForUpgrade(ctx context.Context, n *node, old system) (*delivery, error) {
	if err := j.readConfig(ctx, n); err != nil {
		return nil, err
	}
	subject := n.subject
	subject.Talos = old.version
	text, _, unfit := j.newConfig(subject)
	if unfit != nil || text == nil {
		return nil, nil
	}
	staged, err := j.send(ctx, n, text, onlyStaged)
	if staged == nil && !wait.IsTimeout(err) {
		return nil, ctx.Err()
	}
	return staged, err
}

// etcdStorage returns the version of a control plane's etcd database, or "" if it has none that answers.
func (j job) etcdStorage(ctx context.Context, n *node) (version string, err error) {
	if !n.Pool.ControlPlane {
		return "", nil
	}
	err = j.retry(ctx, "etcd's version", func(ctx context.Context, p poll) error {
		if status, err := p.machine(n).EtcdStatus(ctx); err == nil {
			version = status.GetStorageVersion()
		}
		return nil
	})
	return version, err
}

// mayBeConverted compares etcd's storage versions from before and after an upgrade. One that
// could not be read is "", and counts as converted if the two releases of Talos differ in their etcd.
func mayBeConverted(oldTalos, newTalos, before, after string) bool {
	if before != "" && after != "" {
		return before != after
	}
	return catalog.Etcd(oldTalos) != catalog.Etcd(newTalos)
}

// rollBack brings a node back to the image and the config that it had.
func (j job) rollBack(ctx context.Context, n *node, old system, staged *delivery, storage string) error {
	now, err := j.readSystem(ctx, n)
	switch {
	case err != nil:
		return err
	case now == old && staged != nil:
		return j.revert(ctx, n, staged)
	case now == old:
		return j.awaitHealthy(ctx, n, &effect{}, nil)
	}
	converted, err := j.etcdStorage(ctx, n)
	if err != nil {
		return err
	}
	if n.Pool.ControlPlane && mayBeConverted(old.version, now.version, storage, converted) {
		return fmt.Errorf("etcd may have converted its data, which the etcd of %s could not read", old.version)
	}
	if err := j.awaitSpareForUndo(ctx, n); err != nil {
		return err
	}
	if staged != nil {
		if _, err := j.sendBack(ctx, n, staged, onlyStaged); err != nil {
			return err
		}
	}
	if err := j.restart(ctx, n, "the rollback", talos.Node.Rollback); err != nil {
		return err
	}
	now, err = j.readSystem(ctx, n)
	if err == nil && now != old {
		return fmt.Errorf("it still runs %s", now)
	}
	return err
}

// WithoutLogin returns a node of the pool that is to pull its installer from a registry
// for which its config has neither a login nor a mirror, or "".
func (d *Decision) WithoutLogin(pool, host string) string {
	for _, m := range d.inPool(pool) {
		if m.Action != api.NodeUpgrade {
			continue
		}
		mirrors := m.Talos.Value.Config.RegistryMirrorConfigs()
		if m.Talos.Value.Config.RegistryAuthConfigs()[host] == nil && mirrors[host] == nil && mirrors["*"] == nil {
			return m.Name
		}
	}
	return ""
}
