package lab_test

import (
	"bytes"
	"compress/gzip"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	clientconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/resources/config"
	"github.com/siderolabs/talos/pkg/machinery/resources/etcd"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/fault"
	"github.com/openstack-talos/openstack-talos/hack/lab/handmade"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/hack/lab/talos"
	"github.com/openstack-talos/openstack-talos/test/must"
)

func (c *cluster) awaitMembers(api *client.Client, on handmade.Server, want string) []*machineapi.EtcdMember {
	c.t.Helper()
	var members []*machineapi.EtcdMember
	eventually(c.t, "etcd's members", func() error {
		reply, err := api.EtcdMemberList(c.on(on), &machineapi.EtcdMemberListRequest{QueryLocal: true})
		if err != nil {
			return err
		}
		members = reply.Messages[0].Members
		if got := strings.Join(slices.Sorted(slices.Values(reply.Messages[0].LegacyMembers)), " "); got != want {
			return fmt.Errorf("got %q, want %q", got, want)
		}
		return nil
	})
	return members
}

func (c *cluster) etcdFiles(api *client.Client, on handmade.Server) (names []string) {
	stream := must.Get(api.LS(c.on(on), &machineapi.ListRequest{Root: "/var/lib/etcd"}))(c.t)
	for {
		info, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return names
		}
		must.Succeed(c.t, err)
		names = append(names, info.RelativeName)
	}
}

func TestCallsReachTheNamedNodeOfTheirOwnCluster(t *testing.T) {
	r := quickRig(t, "small-pages,odd-catalog")
	for _, name := range []string{"a", "b"} { // on the same CIDR
		c := r.newCluster(name)
		servers := []handmade.Server{c.controlPlane(name + "1"), c.controlPlane(name + "2")}
		api := c.talos(c.Endpoint)
		for _, server := range servers {
			got := must.Get(safe.StateGetByID[*runtime.PlatformMetadata](c.on(server), api.COSI, runtime.PlatformMetadataID))(t)
			if got.TypedSpec().InstanceID != server.ID {
				t.Errorf("%s answered for %s", got.TypedSpec().Hostname, server.Name)
			}
		}

		fanned := client.WithNodes(t.Context(), servers[0].Address.String(), servers[1].Address.String(), "10.5.0.1")
		reply, err := api.Version(fanned)
		if len(reply.Messages) != 2 || reply.Messages[0].Metadata.Hostname == reply.Messages[1].Metadata.Hostname {
			t.Errorf("fan-out gave %v", reply)
		}
		wantError(t, err, codes.Unavailable, "10.5.0.1")
		wantError(t, second(safe.StateGetByID[*k8s.Nodename](fanned, api.COSI, k8s.NodenameID)), codes.InvalidArgument, "one-2-many")
		wantError(t, second(api.Version(client.WithNode(t.Context(), servers[0].Address.String()+":50000"))), codes.Internal, "invalid target")

		answered := map[string]bool{}
		for range servers {
			answered[must.Get(safe.StateGetByID[*k8s.Nodename](t.Context(), c.talos(c.Endpoint).COSI, k8s.NodenameID))(t).TypedSpec().Nodename] = true
		}
		if len(answered) != 2 {
			t.Errorf("unpinned calls were all answered by %v", answered)
		}
	}
}

func TestBootstrapJoinAndQuorum(t *testing.T) {
	c := quickRig(t, "").newCluster("demo")
	cp1, cp2, cp3 := c.controlPlane("cp1"), c.controlPlane("cp2"), c.controlPlane("cp3")
	worker := c.boot(handmade.Server{Name: "w", Floating: true, UserData: c.config(machine.TypeWorker)})
	api := c.talos(c.Endpoint)

	must.Succeed(t, holds(string(must.Get(api.Kubeconfig(c.on(cp1)))(t)), "https://"+c.VIP.String()+":6443"))
	wantError(t, second(api.Version(c.on(worker))), codes.Unavailable, "connection refused")
	if _, err := safe.StateGetByID[*etcd.Member](c.on(cp1), api.COSI, etcd.LocalMemberID); !state.IsNotFoundError(err) {
		t.Errorf("a member before the bootstrap: %v", err)
	}
	if got := c.etcdFiles(api, cp2); !slices.Equal(got, []string{"."}) {
		t.Errorf("etcd's folder holds %v before the bootstrap", got)
	}

	must.Succeed(t, api.Bootstrap(c.on(cp1), &machineapi.BootstrapRequest{}))
	members := c.awaitMembers(api, cp1, "cp1 cp2 cp3")
	if got := c.etcdFiles(api, cp2); !slices.Equal(got, []string{".", "member"}) {
		t.Errorf("etcd's folder holds %v after the join", got)
	}
	wantError(t, api.Bootstrap(c.on(cp2), &machineapi.BootstrapRequest{}), codes.AlreadyExists, "not empty")
	wantError(t, api.Bootstrap(c.on(worker), &machineapi.BootstrapRequest{}), codes.Unimplemented, "control plane")
	if got := c.EtcdClusters("demo"); got != 1 {
		t.Errorf("%d etcd clusters", got)
	}

	direct := c.talos(worker.FloatingIP)
	wantError(t, second(direct.Version(t.Context())), codes.Unavailable, "certificate is valid for")
	sans := fmt.Sprintf(`{"machine":{"certSANs":[%q]}}`, worker.FloatingIP)
	must.Get(api.ApplyConfiguration(c.on(worker), &machineapi.ApplyConfigurationRequest{
		Data: c.config(machine.TypeWorker, sans), Mode: machineapi.ApplyConfigurationRequest_NO_REBOOT,
	}))(t)
	direct = c.talos(worker.FloatingIP)
	must.Get(direct.Version(c.on(worker)))(t)
	wantError(t, second(direct.Version(c.on(cp1))), codes.PermissionDenied, "no request forwarding")

	must.Succeed(t, c.Fault(fault.NodeHung, "cp3"))
	api = c.talos(c.Endpoint)
	gone := members[slices.IndexFunc(members, func(m *machineapi.EtcdMember) bool { return m.Hostname == cp3.Name })]
	removal := &machineapi.EtcdRemoveMemberByIDRequest{MemberId: gone.Id}
	must.Succeed(t, api.EtcdRemoveMemberByID(c.on(cp1), removal))
	wantError(t, api.EtcdRemoveMemberByID(c.on(cp1), removal), codes.NotFound, "member not found")
	c.awaitMembers(api, cp2, "cp1 cp2")

	must.Succeed(t, c.Simulator.SetServerStatus("cp2", "SHUTOFF", ""))
	must.Succeed(t, c.Sync(t.Context()))
	api = c.talos(c.Endpoint)
	wantError(t, second(api.EtcdMemberList(c.on(cp1), &machineapi.EtcdMemberListRequest{})), codes.Unknown, "no leader")
	must.Succeed(t, c.Simulator.SetServerStatus("cp2", "ACTIVE", ""))
	c.awaitMembers(api, cp1, "cp1 cp2")
}

func TestALostReplyCanLeadToTwoEtcdClusters(t *testing.T) {
	c := quickRig(t, "").newCluster("demo")
	cp1, cp2 := c.controlPlane("cp1"), c.controlPlane("cp2")
	api := c.talos(c.Endpoint)
	must.Succeed(t, c.Fault(fault.SlowJoin, "1h"))
	for want, after := range []bool{false, true} {
		c.InterceptTalos(func(call talos.Call, next func() error) error {
			if call.Server != "cp1" || call.Method != "Bootstrap" || !call.Write {
				t.Errorf("intercepted %+v", call)
			}
			if after {
				return errors.Join(next(), status.Error(codes.Unavailable, "lost"))
			}
			return status.Error(codes.Unavailable, "lost")
		})
		wantError(t, api.Bootstrap(c.on(cp1), &machineapi.BootstrapRequest{}), codes.Unavailable, "lost")
		if got := c.EtcdClusters("demo"); got != want {
			t.Fatalf("%d etcd clusters, want %d", got, want)
		}
	}
	c.InterceptTalos(nil)
	must.Succeed(t, api.Bootstrap(c.on(cp2), &machineapi.BootstrapRequest{}))
	if got := c.EtcdClusters("demo"); got != 2 {
		t.Errorf("%d etcd clusters, want 2", got)
	}
}

func TestSecurityGroupsKeepNodesApart(t *testing.T) {
	c := quickRig(t, "").newCluster("demo")
	cp1, _, worker := c.controlPlane("cp1"), c.controlPlane("cp2"), c.worker("w")
	open := []string{"tcp 50000 10.5.0.0/24"}
	c.admit(c.GroupID, open...)
	api := c.talos(c.Endpoint)
	must.Succeed(t, api.Bootstrap(c.on(cp1), &machineapi.BootstrapRequest{}))
	for _, step := range []struct{ complaint, rule string }{
		{"admits tcp port 6443", "tcp 6443 10.5.0.0/24"},
		{"admits tcp port 2380", "tcp 2379-2380 group"},
		{"admits tcp port 50001", "tcp 50001 group"},
	} {
		c.logged(step.complaint)
		wantError(t, second(api.Version(c.on(worker))), codes.Unavailable, "connection refused")
		if !strings.Contains(step.rule, "50001") {
			c.awaitMembers(api, cp1, "cp1")
		}
		open = append(open, step.rule)
		c.admit(c.GroupID, open...)
	}
	c.awaitMembers(api, cp1, "cp1 cp2")
	must.Get(api.Version(c.on(worker)))(t)
}

func TestUserDataDecidesHowANodeBoots(t *testing.T) {
	c := quickRig(t, "").newCluster("demo")
	c.controlPlane("cp")
	api := c.talos(c.Endpoint)
	plain := c.config(machine.TypeControlPlane)
	for name, dark := range map[string]struct {
		data         []byte
		version, why string
	}{
		"unknown-key": {bytes.Replace(plain, []byte("machine:"), []byte("machine:\n    colour: red"), 1), "", "colour"},
		"too-new":     {bytes.ReplaceAll(plain, []byte("v1.35.2"), []byte("v1.36.0")), "1.12.6", "too new"},
		"too-old":     {bytes.ReplaceAll(plain, []byte("v1.35.2"), []byte("v1.30.0")), "", "too old"},
		"new-kind":    {plain, "v1.11.6", "HostnameConfig"},
	} {
		server := c.boot(handmade.Server{Name: name, UserData: dark.data, TalosVersion: dark.version})
		wantError(t, second(api.Version(c.on(server))), codes.Unavailable, "")
		must.Succeed(t, holds(c.console(server), dark.why))
	}

	var zipped bytes.Buffer
	writer := gzip.NewWriter(&zipped)
	must.Succeed(t, errors.Join(second(writer.Write(plain)), writer.Close()))
	server := c.boot(handmade.Server{Name: "Web_1.example", UserData: zipped.Bytes(), TalosVersion: "1.12.6"})
	if got := must.Get(api.Version(c.on(server)))(t).Messages[0].Version.Tag; got != "v1.12.6" {
		t.Errorf("version %s", got)
	}
	named := c.controlPlane("named", `{"apiVersion":"v1alpha1","kind":"HostnameConfig","auto":"off","hostname":"Own_Name.example.com"}`)
	dhcp := c.controlPlane("dhcp", `{"machine":{"network":{"interfaces":[{"interface":"eth0","dhcp":true}]}}}`)
	for want, server := range map[string]handmade.Server{
		"web-1-example": server, "own-name": named, "host-" + strings.ReplaceAll(dhcp.Address.String(), ".", "-"): dhcp,
	} {
		if got := must.Get(safe.StateGetByID[*k8s.Nodename](c.on(server), api.COSI, k8s.NodenameID))(t).TypedSpec().Nodename; got != want {
			t.Errorf("server %s is node %s, want %s", server.Name, got, want)
		}
	}

	bare := c.boot(handmade.Server{Name: "bare", Floating: true})
	anyone := must.Get(client.New(t.Context(), client.WithTLSConfig(&tls.Config{InsecureSkipVerify: true}), client.WithEndpoints(bare.FloatingIP.String())))(t)
	defer anyone.Close()
	wantError(t, anyone.Bootstrap(t.Context(), &machineapi.BootstrapRequest{}), codes.Unimplemented, "maintenance")
	must.Get(anyone.ApplyConfiguration(t.Context(), &machineapi.ApplyConfigurationRequest{Data: plain}))(t)
	eventually(t, "the configured node", func() error { return second(api.Version(c.on(bare))) })
}

func TestBootstrapWaitsForTime(t *testing.T) {
	for name, why := range map[string]string{fault.NTPBlocked: "i/o timeout", fault.NoDNS: "lookup time.cloudflare.com"} {
		t.Run(name, func(t *testing.T) {
			c := quickRig(t, "").newCluster("demo")
			must.Succeed(t, c.Fault(name))
			cp := c.controlPlane("cp")
			api := c.talos(c.Endpoint)
			wantError(t, api.Bootstrap(c.on(cp), &machineapi.BootstrapRequest{}), codes.FailedPrecondition, "time is not in sync")
			must.Succeed(t, holds(c.console(cp), why))
			c.ClearFaults()
			must.Succeed(t, api.Bootstrap(c.on(cp), &machineapi.BootstrapRequest{}))
		})
	}
}

func TestApplyModesAndRoles(t *testing.T) {
	c := quickRig(t, "").newCluster("demo")
	cp := c.controlPlane("cp")
	api := c.talos(c.Endpoint)
	apply := func(mode machineapi.ApplyConfigurationRequest_Mode, dry bool, patch string) error {
		return second(api.ApplyConfiguration(c.on(cp), &machineapi.ApplyConfigurationRequest{
			Data: c.config(machine.TypeControlPlane, patch), Mode: mode, DryRun: dry,
		}))
	}
	label := func(value string) string { return `{"machine":{"nodeLabels":{"step":"` + value + `"}}}` }
	live := func(want string) error {
		got, err := safe.StateGetByID[*config.MachineConfig](c.on(cp), c.talos(c.Endpoint).COSI, config.ActiveID)
		if err == nil && got.Config().Machine().NodeLabels()["step"] != want {
			err = fmt.Errorf("labels %v, want step %q", got.Config().Machine().NodeLabels(), want)
		}
		return err
	}
	const noReboot = machineapi.ApplyConfigurationRequest_NO_REBOOT
	must.Succeed(t, errors.Join(apply(noReboot, true, label("dry")), live("")))
	must.Succeed(t, errors.Join(apply(noReboot, false, label("now")), live("now")))
	wantError(t, apply(noReboot, false, `{"machine":{"env":{"A":"b"}}}`), codes.InvalidArgument, "immediate mode")
	wantError(t, apply(noReboot, false, label("no spaces")), codes.InvalidArgument, "no spaces")
	must.Succeed(t, errors.Join(apply(machineapi.ApplyConfigurationRequest_STAGED, false, label("staged")), live("now")))
	must.Succeed(t, api.Reboot(c.on(cp)))
	eventually(t, "the staged config", func() error { return live("staged") })

	certificate := must.Get(c.bundle.GenerateTalosAPIClientCertificate(role.MakeSet(role.Reader)))(t)
	talosconfig := clientconfig.NewConfig("reader", []string{c.Endpoint.String()}, c.bundle.Certs.OS.Crt, certificate)
	reader := must.Get(client.New(t.Context(), client.WithConfig(talosconfig)))(t)
	defer reader.Close()
	must.Get(reader.Version(c.on(cp)))(t)
	wantError(t, reader.Bootstrap(c.on(cp), &machineapi.BootstrapRequest{}), codes.PermissionDenied, "not authorized")
	wantError(t, second(safe.StateGetByID[*config.MachineConfig](c.on(cp), reader.COSI, config.ActiveID)), codes.PermissionDenied, "not authorized")
}

func TestANodeLastsExactlyAsLongAsItsServer(t *testing.T) {
	c := quickRig(t, "").newCluster("demo")
	cp := c.controlPlane("cp")
	api := c.talos(c.Endpoint)
	must.Succeed(t, api.Bootstrap(c.on(cp), &machineapi.BootstrapRequest{}))
	remove := c.Simulator.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		if lab.OwnCall(*call) && strings.HasSuffix(call.Path, "/servers/detail") {
			return simulator.Reply{Status: 200, Body: []byte(`{"servers":[]}`)}
		}
		return proceed()
	})
	must.Succeed(t, c.Sync(t.Context()))
	remove()
	c.awaitMembers(api, cp, "cp")

	c.send(c.cloud.Compute, "DELETE", "servers/"+cp.ID, nil)
	c.logged("cp: off")
	fresh := c.controlPlane("fresh")
	must.Succeed(t, c.talos(c.Endpoint).Bootstrap(c.on(fresh), &machineapi.BootstrapRequest{}))
	if got := c.EtcdClusters("demo"); got != 2 {
		t.Errorf("%d etcd clusters, want the lost one counted too", got)
	}
}

func BenchmarkStartWithoutKubernetes(b *testing.B) {
	for b.Loop() {
		must.Get(lab.Start(b.Context(), lab.Options{NoKubernetes: true}))(b).Close()
	}
}
