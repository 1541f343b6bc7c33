//go:build linux

package talos

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/config"
	configresource "github.com/siderolabs/talos/pkg/machinery/resources/config"
	"github.com/siderolabs/talos/pkg/machinery/resources/network"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"google.golang.org/grpc/codes"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/internal/openstack/image"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

const (
	version        = "v1.13.9"
	plainSchematic = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba"

	livePatch   = "machine: {nodeLabels: {example.com/contract: live}}"
	rebootPatch = "machine: {env: {CONTRACT: staged}}"
)

func TestStandIn(t *testing.T) {
	tier.E2E(t)
	contract(newCluster(t, lab.Options{OwnMembers: true}, 3*time.Minute))
}

func TestRealTalos(t *testing.T) {
	tier.Talos(t)
	contract(newCluster(t, lab.Options{Nodes: lab.Talos, Progress: os.Stderr}, 20*time.Minute))
}

func TestTheContractMakesEveryCall(t *testing.T) {
	source, err := os.ReadFile("contract_test.go")
	if err != nil {
		t.Fatal(err)
	}
	for method := range reflect.TypeFor[talos.Node]().Methods() {
		used := bytes.Contains(source, []byte("."+method.Name+"(")) || bytes.Contains(source, []byte("."+method.Name+","))
		if !used && !bytes.Contains(source, []byte("."+method.Name+")")) {
			t.Errorf("the contract never calls Node.%s", method.Name)
		}
	}
}

// contract's steps under "boot" make the cluster. Those under "change" need them, and take longer.
func contract(c *cluster) {
	c.step("boot", func(c *cluster) {
		c.step("before the bootstrap", beforeTheBootstrap)
		c.step("provision", func(c *cluster) { c.provision() })
		c.step("etcd", etcd)
		c.step("kubernetes", kubernetes)
		c.step("worker", worker)
		if c.real {
			c.step("routes", routes)
			c.step("metadata", metadata)
		}
	})
	c.step("change", func(c *cluster) {
		c.step("live config", liveConfig)
		c.step("service accounts", serviceAccounts)
		c.step("config on trial", triedConfig)
		c.step("config that does not render", unrenderedConfig)
		c.step("staged config", stagedConfig)
		c.step("images", images)
		c.step("upgrade", upgrade)
		c.step("reset", reset)
	})
}

func beforeTheBootstrap(c *cluster) {
	ctx, n := c.Context(), c.plane
	await(c, "etcd to wait for the bootstrap", n.Services, func(s map[string]talos.Service) bool { return s["etcd"].State == "Preparing" })
	await(c, "the time", n.TimeSynced, func(synced bool) bool { return synced })
	c.expect(must.Get(n.Version(ctx))(c) == version, "the version is not %s", version)
	c.expect(must.Get(n.ServerID(ctx))(c) == n.id, "the platform's instance ID is not the server's ID")
	bootID := must.Get(n.BootID(ctx))(c)
	c.expect(bootID == must.Get(n.BootID(ctx))(c), "the boot ID changes without a boot")
	c.expect(!must.Get(n.HasEtcdData(ctx))(c), "etcd has data")
	c.expect(must.Get(n.Config(ctx))(c).Machine().Type().IsControlPlane(), "the config is not a control plane's")
	extensions := must.Get(n.Extensions(ctx))(c)
	c.expect(len(extensions) == 1 && extensions.Schematic() == plainSchematic, "the extensions are %v", extensions)

	boot := must.Get(n.Boot(ctx))(c)
	waitsForEtcd := slices.ContainsFunc(boot.Waiting, func(s talos.Service) bool { return s.Name == "etcd" && s.State == "Preparing" })
	c.expect(boot.Stage == runtime.MachineStageBooting && waitsForEtcd, "the node is %s", boot)
	c.expect(must.Get(n.UnconfiguredExtension(ctx, boot))(c) == "", "an extension waits for a config")
	c.expect(len(must.Get(n.StaticPods(ctx))(c)) == 0, "there are static pods without etcd")

	err := errorOf(n.EtcdStatus(ctx))
	c.expect(talos.Transient(err), "etcd's status: got %v, want a call that may be repeated", err)
	err = errorOf(n.EtcdMembers(ctx))
	c.expect(talos.Transient(err), "etcd's members: got %v, want a call that may be repeated", err)
}

func etcd(c *cluster) {
	ctx, n := c.Context(), c.plane
	await(c, "the stage running", n.Boot, talos.Boot.Done)
	await(c, "a healthy etcd", n.Services, func(s map[string]talos.Service) bool { return s["etcd"].Running() && s["etcd"].Healthy })
	c.expect(must.Get(n.HasEtcdData(ctx))(c), "etcd has no data")
	c.refused(n.Bootstrap(ctx), codes.AlreadyExists, "etcd data directory is not empty")

	status := must.Get(n.EtcdStatus(ctx))(c)
	c.expect(status.GetLeader() == status.GetMemberId() && !status.GetIsLearner() && len(status.GetErrors()) == 0, "the status is %v", status)
	for _, members := range [][]*machine.EtcdMember{must.Get(n.EtcdMembers(ctx))(c), must.Get(c.talosClient.EtcdMembers(ctx))(c)} {
		c.expect(len(members) == 1 && members[0].GetHostname() == n.name && members[0].GetId() == status.GetMemberId(), "the members are %v", members)
	}
	c.refused(n.ForfeitLeadership(ctx), codes.Unknown, "only one member")
	c.refused(n.RemoveEtcdMember(ctx, 1), codes.NotFound, "member not found")

	snapshot := download(c, func(ctx context.Context, api *client.Client) (io.ReadCloser, error) {
		return api.EtcdSnapshot(ctx, &machine.EtcdSnapshotRequest{})
	})
	database, hash := snapshot[:len(snapshot)-sha256.Size], snapshot[len(snapshot)-sha256.Size:]
	c.expect(len(database)%512 == 0 && sha256.Sum256(database) == [sha256.Size]byte(hash), "the snapshot does not end in its hash")
	bare := download(c, func(ctx context.Context, api *client.Client) (io.ReadCloser, error) {
		return api.Read(ctx, "/var/lib/etcd/member/snap/db")
	})
	c.expect(len(bare)%512 == 0 && bytes.Equal(bare[16:20], database[16:20]), "the member's file is not a database without a hash")
	c.Must(n.UploadSnapshot(ctx, bytes.NewReader(snapshot)))
	c.refused(n.Recover(ctx), codes.AlreadyExists, "etcd data directory is not empty")
}

func download(c *cluster, open func(context.Context, *client.Client) (io.ReadCloser, error)) (data []byte) {
	c.Must(c.plane.CallWithin(c.Context(), c.Timeout, func(ctx context.Context, api *client.Client) error {
		stream, err := open(ctx, api)
		if err != nil {
			return err
		}
		defer stream.Close()
		data, err = io.ReadAll(stream)
		return err
	}))
	if len(data) < 4096 {
		c.Fatalf("got only %d bytes", len(data))
	}
	return data
}

func kubernetes(c *cluster) {
	ctx, n := c.Context(), c.plane
	c.expect(len(must.Get(n.StaticPods(ctx))(c)) == 3, "the control plane does not have three static pods")
	rendering := must.Get(n.Rendering(ctx))(c)
	c.expect(len(rendering.Versions) == 4 && len(rendering.Stale) == 0, "rendered %v, and behind are %v", rendering.Versions, rendering.Stale)
	c.expect(slices.Contains(rendering.Kubelet.Args, "--cloud-provider=external"), "the kubelet's arguments are %v", rendering.Kubelet.Args)
	c.expect(slices.ContainsFunc(must.Get(n.Manifests(ctx))(c), func(object map[string]any) bool {
		return object["kind"] == "DaemonSet" && object["metadata"].(map[string]any)["name"] == "kube-proxy"
	}), "kube-proxy is not among the manifests")
}

func worker(c *cluster) {
	ctx, n := c.Context(), c.worker
	await(c, "the stage running", n.Boot, talos.Boot.Done)
	c.expect(must.Get(n.ServerID(ctx))(c) == n.id, "another server answered for the worker")
	ours, theirs := must.Get(n.Config(ctx))(c).Cluster(), must.Get(c.plane.Config(ctx))(c).Cluster()
	c.expect(ours.Token().ID() == theirs.Token().ID() && ours.Secret() == theirs.Secret(), "the worker is still on its first config")
	c.expect(len(must.Get(n.StaticPods(ctx))(c)) == 0, "a worker has the control plane's pods")
	_, hasEtcd := must.Get(n.Services(ctx))(c)["etcd"]
	c.expect(!hasEtcd, "a worker has the service etcd")
	c.refused(errorOf(n.EtcdStatus(ctx)), codes.Unimplemented, "only available on control plane nodes")
	c.refused(n.Bootstrap(ctx), codes.Unimplemented, "only available on control plane nodes")

	err := errorOf(c.talosClient.Node("10.0.0.254").Version(ctx))
	c.expect(talos.Transient(err), "an address without a node: got %v, want a call that may be repeated", err)
}

// The stand-in has no routes.
func routes(c *cluster) {
	var defaults []string
	c.Must(c.worker.Call(c.Context(), func(ctx context.Context, api *client.Client) error {
		all, err := safe.StateListAll[*network.RouteStatus](ctx, api.COSI)
		for route := range all.All() {
			if spec := route.TypedSpec(); !spec.Destination.IsValid() && spec.Gateway.Is4() {
				defaults = append(defaults, fmt.Sprint(spec.OutLinkName, " ", spec.Priority))
			}
		}
		return err
	}))
	slices.Sort(defaults)
	c.expect(slices.Equal(defaults, []string{"eth0 1024", "eth1 2048"}), "the default routes are %v", defaults)
}

func liveConfig(c *cluster) {
	ctx, n := c.Context(), c.worker
	c.refused(n.ApplyConfig(ctx, []byte("version: v1alpha1\nmachine: {typo: 1}\n")), codes.InvalidArgument, "typo")
	c.refused(n.ApplyConfig(ctx, c.patched(n, rebootPatch)), codes.InvalidArgument, "immediate mode")
	live := c.patched(n, livePatch)
	c.expect(!must.Get(n.NeedsReboot(ctx, live))(c), "a label takes a reboot")
	c.expect(len(must.Get(n.Config(ctx))(c).Machine().NodeLabels()["example.com/contract"]) == 0, "a dry run changed the config")
	c.Must(n.ApplyConfig(ctx, live))
	await(c, "the label in the config", n.Config, func(running config.Provider) bool {
		return running.Machine().NodeLabels()["example.com/contract"] == "live"
	})

	before, kubelet := must.Get(n.Rendering(ctx))(c), await(c, "a healthy kubelet", n.Kubelet, func(k talos.Kubelet) bool { return k.Healthy })
	c.Must(n.ApplyConfig(ctx, c.patched(n, "machine: {kubelet: {extraConfig: {maxPods: 99}}}")))
	after := await(c, "the kubelet's new settings", n.Rendering, func(r talos.Rendering) bool { return r.Versions["kubelet"] != before.Versions["kubelet"] })
	c.expect(reflect.ValueOf(after.Kubelet.Config["maxPods"]).Convert(reflect.TypeFor[int]()).Int() == 99, "maxPods is %v", after.Kubelet.Config["maxPods"])
	kubelet = await(c, "the kubelet's restart", n.Kubelet, func(k talos.Kubelet) bool { return k.Healthy && k.Since.After(kubelet.Since) })
	c.Must(n.RestartKubelet(ctx))
	await(c, "the kubelet's second restart", n.Kubelet, func(k talos.Kubelet) bool { return k.Healthy && k.Since.After(kubelet.Since) })
}

func triedConfig(c *cluster) {
	ctx, n := c.Context(), c.worker
	onTrial := func(running config.Provider) bool { return running.Machine().NodeLabels()["example.com/trial"] != "" }
	c.Must(n.TryConfig(ctx, c.patched(n, "machine: {nodeLabels: {example.com/trial: yes-for-now}}"), 5*time.Second))
	c.expect(onTrial(must.Get(n.Config(ctx))(c)), "the tried config is not in force")
	await(c, "the old config", n.Config, func(running config.Provider) bool { return !onTrial(running) })
}

// Talos takes such a config without a word, and keeps what it had rendered.
func unrenderedConfig(c *cluster) {
	for _, trial := range []struct {
		node         node
		patch, cause string
		behind       []string
	}{
		{c.worker, "machine: {kubelet: {extraConfig: {maxPod: 200}}}", "maxPod", nil},
		{c.plane, "cluster: {apiServer: {extraArgs: {encryption-provider-config: /x}}}", "encryption-provider-config", []string{"kube-apiserver"}},
	} {
		ctx, n := c.Context(), trial.node
		good, before := must.Get(n.ConfigText(ctx, configresource.ActiveID))(c), must.Get(n.Rendering(ctx))(c)
		c.Must(n.ApplyConfig(ctx, c.patched(n, trial.patch)))
		await(c, "a failure that names "+trial.cause, n.RenderFailures, func(failures []talos.RenderFailure) bool {
			return slices.ContainsFunc(failures, func(f talos.RenderFailure) bool { return f.Time != "" && strings.Contains(f.Cause, trial.cause) })
		})
		after := must.Get(n.Rendering(ctx))(c)
		c.expect(reflect.DeepEqual(after.Versions, before.Versions), "the rendering moved from %v to %v", before.Versions, after.Versions)
		c.expect(slices.Equal(after.Stale, trial.behind), "behind are %v, want %v", after.Stale, trial.behind)
		c.expect(must.Get(n.Boot(ctx))(c).Done(), "the node is not running")
		c.Must(n.ApplyConfig(ctx, good))
		await(c, "the old settings", n.Rendering, func(r talos.Rendering) bool { return len(r.Stale) == 0 })
	}
}

func stagedConfig(c *cluster) {
	ctx, n := c.Context(), c.worker
	staged := c.patched(n, rebootPatch)
	c.expect(must.Get(n.NeedsReboot(ctx, staged))(c), "the environment changes without a reboot")
	c.Must(n.StageConfig(ctx, staged))
	holds := func(id string) bool { return bytes.Contains(must.Get(n.ConfigText(ctx, id))(c), []byte("CONTRACT")) }
	c.expect(holds(configresource.PersistentID) && !holds(configresource.ActiveID), "a staged config is not just stored")
	c.reboots(n, n.Reboot)
	c.expect(holds(configresource.ActiveID), "the staged config is not in force after the reboot")
}

func images(c *cluster) {
	ctx, n := c.Context(), c.worker
	c.Must(n.PullImage(ctx, "ghcr.io/siderolabs/kubelet:v1.34.3", true))
	c.Must(n.PullImage(ctx, "registry.k8s.io/kube-proxy:v1.34.3", false))
	missing := strings.TrimPrefix(c.Factory.URL, "http://") + "/openstack-installer/" + strings.Repeat("0", 64) + ":" + version
	err := n.PullImage(ctx, missing, true)
	c.expect(err != nil && !talos.Transient(err) && strings.Contains(err.Error(), "not found"), "a missing image: got %v", err)
	err = n.Upgrade(ctx, missing)
	c.expect(err != nil && !talos.Transient(err) && strings.Contains(err.Error(), "not found"), "a missing installer: got %v", err)
}

func upgrade(c *cluster) {
	ctx, n := c.Context(), c.worker
	installer := must.Get(image.InstallerOf(ctx, image.Source{FactoryURL: c.Factory.URL, Version: version, Extensions: []string{"siderolabs/fuse3"}}))(c)
	c.reboots(n, func(ctx context.Context) error { return n.Upgrade(ctx, installer.Image) })
	extensions := must.Get(n.Extensions(ctx))(c)
	c.expect(extensions.Schematic() == installer.Schematic && extensions["fuse3"] != "", "after the upgrade the extensions are %v", extensions)
	c.reboots(n, n.Rollback)
	c.expect(must.Get(n.Extensions(ctx))(c).Schematic() == plainSchematic, "the rollback did not bring the old image back")
}

func reset(c *cluster) {
	c.Must(c.worker.Reset(c.Context()))
	silent := func(ctx context.Context) (bool, error) { return talos.Transient(errorOf(c.worker.Version(ctx))), nil }
	await(c, "the node to go off", silent, func(off bool) bool { return off })
}
