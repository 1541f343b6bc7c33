package reconcile

import (
	"cmp"
	"errors"
	"path"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/openstack/image"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// assumed completes what a reader has seen with what the cloud has on record, and takes a server that runs for a
// node that works. Only the decision about the nodes uses it: faults are found in what was seen.
func assumed(seen *cluster.State) *cluster.State {
	s, observed := seen.Clone(), seen.Cloud.Value
	s.TalosErr, s.KubeErr, s.JoinsErr, s.Volumes.Err = nil, nil, nil, nil
	if seen.Etcd.Err != nil {
		s.Etcd.Value, s.Etcd.Err = nil, nil
	}
	for _, node := range s.Launched() {
		server := node.Server.Value
		if seen.KubeErr != nil {
			node.Kube = cluster.Probe(assumedNode(s, node), nil)
		}
		if seen.Etcd.Err != nil && node.ControlPlane {
			member := api.EtcdMember{Name: node.Name, Healthy: node.Runs()}
			if !member.Healthy {
				member.Problem = "its server is " + node.Status()
			}
			s.Etcd.Value = append(s.Etcd.Value, member)
		}
		if seen.TalosErr != nil {
			node.Talos = assumedMachine(node, server)
		}
		if node.Talos.Err != nil {
			continue
		}
		// The kubelets are upgraded last, so theirs is the lowest version on a node.
		version := observed.Versions().Kubernetes
		if object := node.Kube.Value; object != nil {
			version = cmp.Or(strings.TrimPrefix(object.Status.NodeInfo.KubeletVersion, "v"), version)
		}
		node.Talos.Value.Config = machineconfig.Outline(node.ControlPlane, version)
	}
	return s
}

func assumedMachine(node *cluster.Node, server *infra.Server) cluster.Probed[cluster.Machine] {
	if !node.Runs() {
		return cluster.Probe(cluster.Machine{}, errors.New("its server is "+node.Status()))
	}
	machine := cluster.Machine{Version: server.TalosVersion(), Boot: talos.Boot{Stage: runtime.MachineStageRunning}}
	recorded := server.Setting("talos.extensions") + server.Setting("extensions")
	if strings.Contains(recorded, image.GuestAgent) || strings.Contains(recorded, infra.HashedSetting) {
		machine.Extensions = talos.Extensions{path.Base(image.GuestAgent): ""}
	}
	return cluster.Probe(machine, nil)
}

func assumedNode(s *cluster.State, node *cluster.Node) *corev1.Node {
	object := &corev1.Node{}
	object.Name = node.Name
	if node.Runs() {
		object.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	}
	for _, pool := range s.Spec.Pools() {
		if pool.Name == node.Pool {
			object.Labels = pool.Labels
		}
	}
	return object
}

// settings is Settings for this plan. A reader lacks the key of the hashes, and takes those that the pool's
// servers have. The record of the file covers these fields.
func (b *basis) settings(pool spec.NodePool) map[string]string {
	all := Settings(b.file, pool, b.Secrets)
	if !b.reader() {
		return all
	}
	for field, text := range all {
		for _, server := range b.Observed.Servers {
			recorded := server.Setting(field)
			if server.Pool() == pool.Name && strings.HasPrefix(recorded, infra.HashedSetting) && strings.HasPrefix(text, infra.HashedSetting) {
				all[field] = recorded
			}
		}
	}
	return all
}
