package talos

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/impl/inmem"
	"github.com/cosi-project/runtime/pkg/state/impl/namespaced"
	"github.com/cosi-project/runtime/pkg/state/protobuf/server"
	"github.com/cosi-project/runtime/pkg/state/registry"
	"github.com/siderolabs/talos/pkg/machinery/resources/config"
	"github.com/siderolabs/talos/pkg/machinery/resources/etcd"
	"github.com/siderolabs/talos/pkg/machinery/resources/hardware"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/siderolabs/talos/pkg/machinery/resources/network"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"github.com/siderolabs/talos/pkg/machinery/resources/secrets"
	timeresource "github.com/siderolabs/talos/pkg/machinery/resources/time"
	"github.com/siderolabs/talos/pkg/machinery/resources/v1alpha1"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func kinds() []meta.ResourceWithRD {
	return []meta.ResourceWithRD{
		&runtime.MachineStatus{}, &runtime.PlatformMetadata{}, &runtime.ExtensionStatus{}, &runtime.Version{},
		&v1alpha1.Service{}, &timeresource.Status{}, &etcd.Member{}, &k8s.Nodename{}, &k8s.StaticPodStatus{},
		&k8s.StaticPod{}, &k8s.KubeletSpec{}, &k8s.Manifest{}, &secrets.OSRoot{}, &secrets.KubernetesRoot{},
		&k8s.APIServerConfig{}, &k8s.ControllerManagerConfig{}, &k8s.SchedulerConfig{},
		&config.MachineConfig{}, &config.MachineType{}, &network.HostnameStatus{}, &network.NodeAddress{}, &hardware.SystemInformation{},
	}
}

// newResources returns a state with the definitions by which talosctl resolves names.
func newResources() (state.State, error) {
	ctx, resources := context.Background(), state.WrapCore(namespaced.NewState(inmem.Build))
	definitions := registry.NewResourceRegistry(resources)
	err := errors.Join(definitions.RegisterDefault(ctx), registry.NewNamespaceRegistry(resources).RegisterDefault(ctx))
	for _, kind := range kinds() {
		err = errors.Join(err, definitions.Register(ctx, kind))
	}
	return resources, err
}

func resourceServer(resources state.State, roles role.Set) *server.State {
	return server.NewState(state.Filter(resources, func(_ context.Context, access state.Access) error {
		switch {
		case !access.Verb.Readonly():
			return status.Error(codes.PermissionDenied, "write access is not allowed")
		case (access.ResourceType == config.MachineConfigType || access.ResourceNamespace == secrets.NamespaceName) && !roles.Includes(role.Admin):
			return status.Error(codes.PermissionDenied, "not authorized")
		case access.ResourceNamespace != meta.NamespaceName &&
			!slices.ContainsFunc(kinds(), func(k meta.ResourceWithRD) bool { return k.ResourceDefinition().Type == access.ResourceType }):
			// An empty list would pass for an answer.
			return status.Errorf(codes.PermissionDenied, "resource type %q is not supported by the lab's Talos", access.ResourceType)
		}
		return nil
	}))
}

// publish brings the node's resources in line with its state.
func (n *node) publish() {
	wanted := n.resources()
	summary := fmt.Sprintf("%p %p %p %t", n.config, n.saved, n.boot.rendering.config, n.runsEtcd(n.etcd))
	for _, r := range wanted {
		summary += fmt.Sprint(r.Metadata().ID(), r.Spec())
	}
	if summary == n.boot.published {
		return
	}
	n.boot.published = summary
	wanted = append(wanted, n.kubernetesResources()...)
	wanted = append(wanted, n.rootSecrets()...)
	wanted = append(wanted, config.NewMachineConfig(n.config), config.NewMachineConfigWithID(n.saved, config.PersistentID))

	ctx, resources := context.Background(), n.boot.resources
	failure := n.stopKubeletForNewCAs(ctx)
	for _, r := range wanted {
		if old, err := resources.Get(ctx, r.Metadata()); err != nil {
			failure = errors.Join(failure, resources.Create(ctx, r))
		} else if r.Metadata().SetVersion(old.Metadata().Version()); !resource.Equal(old, r) {
			failure = errors.Join(failure, resources.Update(ctx, r))
		}
	}
	for _, kind := range kinds() {
		definition := kind.ResourceDefinition()
		list, err := resources.List(ctx, resource.NewMetadata(definition.DefaultNamespace, definition.Type, "", resource.VersionUndefined))
		failure = errors.Join(failure, err)
		for _, old := range list.Items {
			if !slices.ContainsFunc(wanted, func(r resource.Resource) bool {
				return r.Metadata().Type() == definition.Type && r.Metadata().ID() == old.Metadata().ID()
			}) {
				failure = errors.Join(failure, resources.Destroy(ctx, old.Metadata()))
			}
		}
	}
	n.report("failed to publish resources", failure)
}

func (n *node) resources() []resource.Resource {
	platform := runtime.NewPlatformMetadataSpec(runtime.NamespaceName, runtime.PlatformMetadataID)
	*platform.TypedSpec() = runtime.PlatformMetadataSpec{
		Platform: "openstack", Hostname: n.platformHostname(), Zone: n.server.Zone, InstanceID: n.server.ID, ProviderID: "openstack:///" + n.server.ID,
	}
	system := hardware.NewSystemInformation(hardware.SystemInformationID)
	*system.TypedSpec() = hardware.SystemInformationSpec{Manufacturer: "OpenStack Foundation", ProductName: "OpenStack Nova", UUID: n.server.ID}
	version := runtime.NewVersion()
	*version.TypedSpec() = runtime.VersionSpec{Name: "Talos", Version: n.version}
	clock := timeresource.NewStatus()
	*clock.TypedSpec() = timeresource.StatusSpec{Synced: n.boot.synced, SyncDisabled: n.timeSyncDisabled()}
	machineType := config.NewMachineType()
	machineType.SetMachineType(n.config.Machine().Type())
	hostname := network.NewHostnameStatus(network.NamespaceName, network.HostnameID)
	_, domain, _ := strings.Cut(n.fqdn(), ".")
	*hostname.TypedSpec() = network.HostnameStatusSpec{Hostname: n.hostname(), Domainname: domain}
	nodeName := k8s.NewNodename(k8s.NamespaceName, k8s.NodenameID)
	*nodeName.TypedSpec() = k8s.NodenameSpec{Nodename: n.nodeName(), SkipNodeRegistration: n.config.Machine().Kubelet().SkipNodeRegistration()}
	all := []resource.Resource{platform, system, version, clock, machineType, hostname, nodeName, n.machineStatus()}

	for _, id := range []string{network.NodeAddressCurrentID, network.NodeAddressRoutedID, network.NodeAddressDefaultID} {
		addresses := network.NewNodeAddress(network.NamespaceName, id)
		for _, port := range n.fleet.snapshot.PortsOf(n.server.ID) {
			for _, ip := range port.FixedIPs {
				if spec := addresses.TypedSpec(); id != network.NodeAddressDefaultID || len(spec.Addresses) == 0 {
					spec.Addresses = append(spec.Addresses, netip.PrefixFrom(ip.Address, n.fleet.snapshot.Subnet(ip.SubnetID).CIDR.Bits()))
				}
			}
		}
		all = append(all, addresses)
	}
	if id := n.schematic; id != "" {
		schematic := runtime.NewExtensionStatus(runtime.NamespaceName, "0")
		schematic.TypedSpec().Metadata.Name, schematic.TypedSpec().Metadata.Version = "schematic", id
		all = append(all, schematic)
	}
	for i, name := range n.fleet.extensionsOf(n.schematic) {
		extension := runtime.NewExtensionStatus(runtime.NamespaceName, strconv.Itoa(i+1))
		extension.TypedSpec().Metadata.Name, extension.TypedSpec().Metadata.Version = name, n.version
		all = append(all, extension)
	}
	for _, s := range n.services() {
		if s.state == "Running" {
			service := v1alpha1.NewService(s.id)
			*service.TypedSpec() = v1alpha1.ServiceSpec{Running: true, Healthy: s.healthy && s.checked(), Unknown: !s.checked()}
			all = append(all, service)
		}
	}
	if n.etcdHealthy() {
		member := etcd.NewMember(etcd.NamespaceName, etcd.LocalMemberID)
		member.TypedSpec().MemberID = etcd.FormatMemberID(n.memberID)
		all = append(all, member)
	}
	// Talos learns these from the kubelet's own port.
	if n.apiServer() != nil && (n.boot.kubelet == nil || n.boot.kubelet.Serves()) {
		for _, name := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
			pod := k8s.NewStaticPodStatus(k8s.NamespaceName, "kube-system/"+name+"-"+n.nodeName())
			pod.TypedSpec().PodStatus = map[string]any{"phase": "Running", "conditions": []any{map[string]any{"type": "Ready", "status": "True"}}}
			all = append(all, pod)
		}
	}
	return all
}

func (n *node) machineStatus() *runtime.MachineStatus {
	machine := runtime.NewMachineStatus()
	spec := machine.TypedSpec()
	unmet := func(name, reason string) {
		spec.Status.UnmetConditions = append(spec.Status.UnmetConditions, runtime.UnmetCondition{Name: name, Reason: reason})
	}
	if !n.boot.synced {
		unmet("time", "time is not synced")
	}
	up := true
	for _, s := range n.services() {
		if !s.healthy {
			up = false
			unmet("services", s.id+" not healthy")
		}
	}
	n.boot.done = n.boot.done || up
	if n.controlPlane() && n.apiServer() == nil {
		unmet("staticPods", "kube-apiserver not ready")
	}
	if !n.fleet.opts.NoKubernetes && (n.boot.kubelet == nil || !n.boot.kubelet.Ready()) {
		unmet("nodeReady", "node not ready")
	}
	switch {
	case n.boot.resetting:
		spec.Stage = runtime.MachineStageResetting
	case n.boot.cordoned:
		spec.Stage = runtime.MachineStageUpgrading
	case n.boot.leaving:
		spec.Stage = runtime.MachineStageRebooting
	case n.boot.done:
		spec.Stage = runtime.MachineStageRunning
	default:
		spec.Stage = runtime.MachineStageBooting
	}
	spec.Status.Ready = len(spec.Status.UnmetConditions) == 0
	return machine
}
