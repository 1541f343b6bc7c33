package roll

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/talos/pkg/machinery/config"

	"github.com/openstack-talos/openstack-talos/internal/base/parallel"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

const nodesAtOnce = 8

// Subject is what one machine config is made for.
type Subject struct {
	Name, FloatingIP string
	Pool             spec.NodePool
	Talos            string
	Components       machineconfig.Components
	// Running is the config that the node has now.
	Running config.Provider
}

// Configure makes the config that the file gives a node.
type Configure func(Subject) ([]byte, error)

func (m *existingNode) subject() Subject {
	return Subject{
		Name: m.Name, FloatingIP: m.server.FloatingIP(), Pool: m.pool, Talos: m.talos,
		Components: machineconfig.ComponentsOf(m.Talos.Value.Config), Running: m.Talos.Value.Config,
	}
}

// Compare holds each staying node's running config against the file's, and asks
// the node, in a dry run, what the change would take.
func (d *Decision) Compare(ctx context.Context, talosClient *talos.Client, configure Configure) error {
	errs := make([]error, len(d.existing))
	parallel.Each(d.existing, nodesAtOnce, func(i int, m *existingNode) {
		if m.Talos.Err == nil && m.pool.Name != "" {
			errs[i] = d.compare(ctx, talosClient, configure, m)
		}
	})
	// Most faults are the same on every node.
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	slices.SortFunc(errs, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	errs = xslices.Deduplicate(errs, error.Error)
	d.Unfit = map[string]string{}
	for _, m := range d.existing {
		if m.unfit != "" {
			d.Unfit[m.Name] = m.unfit
		}
	}
	d.postponeWhatCannotBeGated()
	return errors.Join(errs...)
}

// Faults returns what only Compare can find.
func (d *Decision) Faults() (faults []api.Finding) {
	for _, m := range d.existing {
		if m.unrendered != "" {
			faults = append(faults, api.Finding{
				Code: api.InvalidConfig, Subject: m.Name, Cause: "it will not survive a reboot as Talos cannot render its config: " + m.unrendered,
				Next: "Correct the patches, and run `up`.",
			})
		}
	}
	return faults
}

func (d *Decision) compare(ctx context.Context, talosClient *talos.Client, configure Configure, m *existingNode) error {
	text, err := configure(m.subject())
	if err != nil {
		return err
	}
	wanted, err := machineconfig.Load(text)
	if err != nil {
		return err
	}
	if err := d.lookPastFirstConfig(m, text); err != nil {
		return err
	}
	running, version := m.Talos.Value.Config, m.Talos.Value.Version
	change, err := editOf(running, wanted)
	if err != nil {
		return err
	}
	m.changesManifests = change.changesManifests()
	// Also for a node that leaves or waits, as a new one is made from the same file.
	if err := d.checkFixed(running, wanted); err != nil || m.leaving() || d.Request.Node != "" || d.unchosen(m) {
		return err
	}
	if err := d.checkNotPinned(configure, m); err != nil {
		return err
	}
	if err := machineconfig.CheckUpgrade(running, version, m.talos); err != nil {
		return fmt.Errorf("%s: %w", d.File.Locate("talos.version"), err)
	}
	if err := d.checkStageable(configure, m); err != nil {
		return err
	}
	if m.Diff, err = machineconfig.Changes(running, wanted, d.File.Secrets()...); err != nil {
		return err
	}
	if m.origin, err = machineconfig.OriginOf(running, d.Secrets); err != nil {
		return err
	}
	switch upgrade := d.upgradeOf(m); {
	case len(change.reformats()) > 0:
		m.unfit = "the encryption of " + problem.List(change.reformats()) + " changes, which takes an empty disk"
		return nil
	case upgrade != "" && d.ownImage():
		return d.refuseUpgrade(upgrade)
	case upgrade != "":
		// The config is for the new version, so the node is asked about it only then.
		m.Action, m.Reason = api.NodeUpgrade, upgrade
	case len(m.Diff) > 0:
		reboot, err := change.needsReboot(ctx, talosClient.Node(m.Address), version, text)
		if (talos.Transient(err) || talos.Busy(err)) && ctx.Err() == nil {
			// It has begun to go down since it was read, as for the reboot that a killed run asked for.
			m.Talos.Err = errors.New(talos.Reason(err))
			m.NodeChange = api.NodeChange{Node: m.Name, Action: api.NodeUnknown, Reason: m.Talos.Err.Error()}
			return nil
		} else if err != nil {
			return fmt.Errorf("%s does not take its new config: %s", m.Name, machineconfig.Hide(talos.Reason(err), text))
		}
		m.Action, m.Reason = api.NodeLive, "its config changes"
		if reboot {
			m.Action, m.Reason = api.NodeReboot, "its config changes in a way that takes a reboot"
		}
	default:
		m.unrendered = unrendered(ctx, talosClient.Node(m.Address), running)
	}
	return m.noteUndoing(wanted)
}

func (d *Decision) refuseUpgrade(upgrade string) error {
	return problem.New("%s: %s, but the nodes come from your own image, which has no installer", d.File.Locate("talos.version"), upgrade).
		Next("Name an image of the new version as well, and the nodes are replaced.")
}

// noteUndoing says if the diff may take back a change that was made with talosctl.
func (m *existingNode) noteUndoing(wanted config.Provider) (err error) {
	if len(m.Diff) == 0 {
		return nil
	}
	m.Undoes, err = mayUndo(m.origin, m.Talos.Value.Config, wanted)
	if m.Undoes && m.origin == machineconfig.Edited {
		m.Reason += "; it was changed with talosctl, and what of that is not in the file is undone"
	} else if m.Undoes {
		m.Reason += "; values go that may have been set with talosctl"
	}
	return err
}

// checkStageable refuses new extensions that would have to boot without their config,
// since the node's present Talos cannot load the file's.
func (d *Decision) checkStageable(configure Configure, m *existingNode) error {
	before := m.subject()
	before.Talos = m.Talos.Value.Version
	if before.Talos == m.talos || len(d.edits(m, extensionFields...)) == 0 {
		return nil
	}
	if _, err := configure(before); err != nil {
		return problem.New("%s: the extensions change along with a config that Talos %s cannot load", d.File.Locate("talos.version"), before.Talos).
			Next("Upgrade Talos first, and change the extensions in a run of its own.")
	}
	return nil
}

// unrendered says why a node cannot use the config that it holds, or returns "". No step
// depends on it, so a failed read fails nothing.
func unrendered(ctx context.Context, machine talos.Node, running config.Provider) string {
	now := observation{config: running}
	var err error
	if now.Rendering, err = machine.Rendering(ctx); err != nil || now.lack() == "" {
		return ""
	}
	if now.failures, err = machine.RenderFailures(ctx); err != nil || len(now.failures) == 0 {
		return ""
	}
	return now.lastFailure()
}

// checkFixed refuses what no running cluster can change.
func (d *Decision) checkFixed(running, wanted config.Provider) error {
	was, is := running.Cluster(), wanted.Cluster()
	var refusals []error
	for _, fixed := range []struct{ field, what, was, is string }{
		{"kubernetes.podCIDR", "pod range", fmt.Sprint(was.Network().PodCIDRs()), fmt.Sprint(is.Network().PodCIDRs())},
		{"kubernetes.serviceCIDR", "Service range", fmt.Sprint(was.Network().ServiceCIDRs()), fmt.Sprint(is.Network().ServiceCIDRs())},
		{"talos.patches", "DNS domain", was.Network().DNSDomain(), is.Network().DNSDomain()},
	} {
		if fixed.was != fixed.is {
			refusals = append(refusals, infra.Refusal(d.File, fixed.field, "the cluster's %s is %s, and the file says %s", fixed.what, fixed.was, fixed.is))
		}
	}
	return errors.Join(refusals...)
}

// checkNotPinned finds now a patch that names an image of the old version.
func (d *Decision) checkNotPinned(configure Configure, m *existingNode) error {
	if d.kubernetes == "" {
		return nil
	}
	subject := m.subject()
	for component := range subject.Components {
		subject.Components[component] = d.kubernetes
	}
	_, err := configure(subject)
	return err
}

// postponeWhatCannotBeGated leaves for the next pass what needs an answer that is missing now.
func (d *Decision) postponeWhatCannotBeGated() {
	for _, m := range d.existing {
		switch {
		case m.Action != api.NodeUnknown:
		case d.Request.Node == "" && (d.interrupted(m) && openstack.ServerRuns(m.Status()) || m.Status() == "BUILD"):
			d.Postponed = m.Name + " is still starting"
		case d.Request.Node == "" && d.awaitsJoin(m):
			d.Postponed = m.Name + " has yet to join"
		default:
			d.Warnings = append(d.Warnings, fmt.Sprintf("%s cannot be read, so it is left as it is: %s", m.Name, m.Reason))
		}
	}
	if d.Live.KubeErr == nil {
		return
	}
	if d.kubernetes != "" {
		d.kubernetes = ""
		d.postponeForKubernetes()
	}
	for _, m := range d.existing {
		// A control plane's live change may be the very thing that brings the API back.
		mayRepair := m.ControlPlane && !errors.Is(d.Live.KubeErr, cluster.ErrNotAsked)
		if m.Action == api.NodeUpgrade || m.Action == api.NodeReboot || m.Action == api.NodeLive && !mayRepair {
			m.NodeChange = api.NodeChange{Node: m.Name, Action: api.NodeNone}
			d.postponeForKubernetes()
		}
	}
}
