package roll

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/openstack/image"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

const keepWhatRuns = "Write that version or a later one, or leave the field out to keep what runs."

// older reports whether a is an earlier release than b. What is no release is neither.
func older(a, b string) bool {
	first, err1 := version.ParseSemantic(a)
	second, err2 := version.ParseSemantic(b)
	return err1 == nil && err2 == nil && first.LessThan(second)
}

// span is the lowest and the highest of some versions.
type span struct{ low, high string }

func (s *span) add(v string) {
	if s.low == "" || older(v, s.low) {
		s.low = v
	}
	if s.high == "" || older(s.high, v) {
		s.high = v
	}
}

// Lowest returns the earliest of some versions, or "" if there are none.
func Lowest(all []string) string {
	var s span
	for _, v := range all {
		s.add(v)
	}
	return s.low
}

// settleVersions works out what runs, and refuses a way to the file's versions that is not safe.
func (d *Decision) settleVersions() error {
	var talos, controlPlanes, kubernetes span
	d.Components = machineconfig.Components{}
	for _, m := range d.existing {
		m.talos = cmp.Or(m.Talos.Value.Version, m.server.TalosVersion())
		if m.Talos.Err != nil {
			continue
		}
		talos.add(m.Talos.Value.Version)
		if m.ControlPlane {
			controlPlanes.add(m.Talos.Value.Version)
		}
		for component, running := range machineconfig.ComponentsOf(m.Talos.Value.Config) {
			kubernetes.add(running)
			d.Components[component] = Lowest([]string{d.Components[component], running})
		}
	}
	d.Membership.Versions.Talos, d.Membership.Versions.Kubernetes = controlPlanes.high, kubernetes.low
	if d.Live.TalosErr != nil || d.Request.Node != "" {
		return nil
	}

	var refusals []error
	refuse := func(field, next, format string, args ...any) {
		refusals = append(refusals, problem.New("%s: %s", d.File.Locate(field), fmt.Sprintf(format, args...)).Next("%s", next))
	}
	wantTalos, wantKubernetes := d.File.Talos.Version, d.File.Kubernetes.Version
	switch {
	case wantTalos == "" || talos == span{wantTalos, wantTalos}:
	case older(wantTalos, talos.high):
		refuse("talos.version", keepWhatRuns, "nodes run Talos %s, and %s would be a downgrade", talos.high, wantTalos)
	case catalog.Minor(wantTalos) > catalog.Minor(talos.low)+1:
		refuse("talos.version", fmt.Sprintf("Upgrade to v1.%d first.", catalog.Minor(talos.low)+1),
			"nodes run Talos %s, and %s is more than one minor version on", talos.low, wantTalos)
	case catalog.Supported(wantTalos, kubernetes.low) != nil:
		refuse("talos.version", "Upgrade Kubernetes first, in a run of its own.", "Talos %s does not run the cluster's Kubernetes %s", wantTalos, kubernetes.low)
	default:
		if catalog.Minor(talos.low) < 14 && catalog.Minor(wantTalos) >= 14 && len(d.File.Talos.NTPServers) == 0 {
			d.Warnings = append(d.Warnings,
				"from 1.14 Talos's default time server takes TCP port 4460 as well as UDP port 123; where that is filtered, set talos.ntpServers")
		}
		d.Membership.Versions.Talos, talos.low = wantTalos, wantTalos
		for _, m := range d.existing {
			m.talos = wantTalos
		}
	}
	switch {
	case wantKubernetes == "" || kubernetes == span{wantKubernetes, wantKubernetes}:
	case older(wantKubernetes, kubernetes.high):
		refuse("kubernetes.version", keepWhatRuns, "the cluster runs Kubernetes %s, and %s would be a downgrade", kubernetes.high, wantKubernetes)
	case catalog.Minor(wantKubernetes) > catalog.Minor(kubernetes.low)+1:
		refuse("kubernetes.version", fmt.Sprintf("Upgrade to 1.%d first.", catalog.Minor(kubernetes.low)+1),
			"the cluster runs Kubernetes %s, and %s is more than one minor version on", kubernetes.low, wantKubernetes)
	case catalog.Supported(talos.low, wantKubernetes) != nil:
		refuse("kubernetes.version", "Raise talos.version too.", "Talos %s does not run Kubernetes %s", talos.low, wantKubernetes)
	case len(d.laggingKubelets(wantKubernetes)) > 0:
		refuse("kubernetes.version", "Let the controller replace them first, or use `node replace`. `status` shows whether it is at work.",
			"the kubelets of %s would be more than %d minor versions behind %s", problem.List(d.laggingKubelets(wantKubernetes)), kubeletSkew, wantKubernetes)
	default:
		d.kubernetes = wantKubernetes
	}
	return errors.Join(refusals...)
}

func (d *Decision) newNodeVersions() infra.Versions { return d.Membership.NewNodeVersions(d.Observed) }

// extensionFields are the fields that choose a node's extensions.
var extensionFields = []string{"talos.extensions", "extensions", "talos.tailscale"}

func (in Input) ownImage() bool { return in.File.Talos.Image+in.File.Talos.ImageFile != "" }

// Unedited returns a pool's nodes that run a schematic, and have the file's extensions on record.
func (in Input) Unedited(pool string) (nodes []*cluster.Node) {
	for _, node := range in.Live.Launched() {
		edited := slices.ContainsFunc(extensionFields, func(field string) bool { return node.Server.Value.Setting(field) != in.Settings[pool][field] })
		if node.Pool == pool && node.Talos.Value.Extensions.Schematic() != "" && !edited && !in.ownImage() {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// extensionEdits says how a node's extensions differ from the file's. The record may be
// right and the node still run others, after a rollback or an upgrade with talosctl.
func (d *Decision) extensionEdits(m *existingNode) []string {
	edits := d.edits(m, extensionFields...)
	running, known := m.Talos.Value.Extensions.Schematic(), d.Schematics[m.pool.Name]
	if len(edits) == 0 && running != "" && len(known) > 0 && !slices.Contains(known, running) && !d.ownImage() && !d.runsExtensions(m) {
		edits = append(edits, fmt.Sprintf("it runs other extensions than the file's (schematic %.8s)", running))
	}
	return edits
}

// runsExtensions goes by the names, as the same extensions have another schematic
// in another factory, or beside kernel arguments.
func (d *Decision) runsExtensions(m *existingNode) bool {
	return slices.Equal(m.Talos.Value.Extensions.Names(), pick.Distinct(xslices.Map(d.File.Extensions(m.pool), path.Base)))
}

// gainsGuestAgent reports whether an upgrade would add QEMU's guest agent. That waits for
// a device which a server gets only from its image, and would keep the boot from ending.
func (d *Decision) gainsGuestAgent(m *existingNode) bool {
	_, has := m.Talos.Value.Extensions[path.Base(image.GuestAgent)]
	wanted := slices.Contains(d.File.Extensions(m.pool), image.GuestAgent)
	return wanted && !has && m.Talos.Err == nil && !d.ownImage() && len(d.extensionEdits(m)) > 0
}

// upgradeOf says why a node needs another Talos image, or returns "".
func (d *Decision) upgradeOf(m *existingNode) string {
	reasons := d.extensionEdits(m)
	if running := cmp.Or(m.Talos.Value.Version, m.server.TalosVersion()); running != m.talos {
		reasons = append(reasons, "Talos "+running+" → "+m.talos)
	}
	return strings.Join(reasons, "; ")
}

// KubernetesVersion is what the cluster runs once the plan is carried out.
func (d *Decision) KubernetesVersion() string {
	if d.Only != nil && d.Only.kubernetesLeft {
		return d.newNodeVersions().Kubernetes
	}
	return cmp.Or(d.kubernetes, d.newNodeVersions().Kubernetes)
}

// UpgradeInPlace returns the Talos version that nodes of the pool install, or "" if none does.
func (d *Decision) UpgradeInPlace(pool string) string {
	for _, m := range d.inPool(pool) {
		if m.Action == api.NodeUpgrade {
			return m.talos
		}
	}
	return ""
}
