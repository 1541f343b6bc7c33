package machineconfig

import (
	"fmt"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"github.com/siderolabs/talos/pkg/machinery/role"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog/release"
)

const backupRole = string(role.EtcdBackup)

func (n node) servesBackups() bool { return n.pool.ControlPlane && n.Cluster.Backup != nil }

// allowBackups lets the controller's namespace ask Talos for the role that takes snapshots. It follows the user's
// patches, so that checkAPIAccess sees only what they grant.
func (n node) allowBackups(m *v1alpha1.MachineConfig) {
	if !n.servesBackups() {
		return
	}
	if m.MachineFeatures == nil {
		m.MachineFeatures = &v1alpha1.FeaturesConfig{}
	}
	patched := m.MachineFeatures.KubernetesTalosAPIAccess()
	m.MachineFeatures.KubernetesTalosAPIAccessConfig = &v1alpha1.KubernetesTalosAPIAccessConfig{
		AccessEnabled:                     new(true),
		AccessAllowedRoles:                pick.Distinct(append(patched.AllowedRoles(), backupRole)),
		AccessAllowedKubernetesNamespaces: pick.Distinct(append(patched.AllowedKubernetesNamespaces(), release.ControllerNamespace)),
	}
}

// checkAPIAccess finds patches whose grants allowBackups would widen. Talos gives every listed namespace every listed
// role, so a patch must itself name all that comes of the two lists.
func (n node) checkAPIAccess(cfg config.Provider) violation {
	const field = "machine.features.kubernetesTalosAPIAccess"
	access := cfg.Machine().Features().KubernetesTalosAPIAccess()
	roles, namespaces := access.AllowedRoles(), access.AllowedKubernetesNamespaces()
	switch {
	case !n.servesBackups() || len(roles)+len(namespaces) == 0:
	case !access.Enabled():
		return violation{"has lists in " + field + " that are not in force, and backup would turn them on", "Set enabled: true there, or remove the lists."}
	case len(namespaces) > 0 && !slices.Contains(roles, backupRole):
		return violation{
			fmt.Sprintf("sets %s, and with backup Talos would let %s read all of etcd", field, problem.List(namespaces)),
			fmt.Sprintf("To accept that, add %s to allowedRoles and %s to allowedKubernetesNamespaces.", backupRole, release.ControllerNamespace),
		}
	case slices.ContainsFunc(roles, func(name string) bool { return name != backupRole }) && !slices.Contains(namespaces, release.ControllerNamespace):
		return violation{
			fmt.Sprintf("sets %s, and with backup Talos would offer %s to the namespace %s", field, problem.List(roles), release.ControllerNamespace),
			"To accept that, add the namespace to allowedKubernetesNamespaces. An admission policy keeps its ServiceAccounts to " + backupRole + ".",
		}
	}
	return violation{}
}
