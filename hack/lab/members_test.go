package lab_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/etcd"
	"github.com/openstack-talos/openstack-talos/hack/lab/fault"
	"github.com/openstack-talos/openstack-talos/hack/lab/handmade"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

func (c *cluster) bootID(api *client.Client, on handmade.Server) (string, error) {
	file, err := api.Read(c.on(on), "/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "", err
	}
	defer file.Close()
	id, err := io.ReadAll(file)
	return strings.TrimSpace(string(id)), err
}

// restart makes a call and waits for the reboot that follows.
func (c *cluster) restart(api *client.Client, on handmade.Server, call func() error) (bootID string) {
	c.t.Helper()
	before := must.Get(c.bootID(api, on))(c.t)
	must.Succeed(c.t, call())
	eventually(c.t, "the reboot", func() (err error) {
		bootID, err = c.bootID(api, on)
		if err == nil && bootID == before {
			return errors.New("it has not begun")
		}
		return err
	})
	return bootID
}

func (c *cluster) awaitVoters(api *client.Client, servers ...handmade.Server) (leader handmade.Server) {
	c.t.Helper()
	var names []string
	for _, server := range servers {
		names = append(names, server.Name)
		eventually(c.t, "the vote of "+server.Name, func() error {
			reply, err := api.EtcdStatus(c.on(server))
			if err != nil {
				return err
			}
			status := reply.Messages[0].MemberStatus
			if status.Leader == 0 || status.IsLearner {
				return fmt.Errorf("%v", status)
			} else if status.Leader == status.MemberId {
				leader = server
			}
			return nil
		})
	}
	c.awaitMembers(api, servers[0], strings.Join(names, " "))
	return leader
}

// testMembership holds the modelled etcd and the real one to the same answers.
func (c *cluster) testMembership(api *client.Client) (last handmade.Server) {
	t := c.t
	cp1 := c.controlPlane("cp1")
	eventually(t, "the bootstrap", func() error { return api.Bootstrap(c.on(cp1), &machineapi.BootstrapRequest{}) })
	c.awaitVoters(api, cp1)
	forfeit := func(on handmade.Server) (string, error) {
		reply, err := api.EtcdForfeitLeadership(c.on(on), &machineapi.EtcdForfeitLeadershipRequest{})
		if err != nil {
			return "", err
		}
		return reply.Messages[0].Member, nil
	}
	eventually(t, "a lone leader's answer", func() error { return holds(fmt.Sprint(second(forfeit(cp1))), "only one member") })
	cp2, cp3 := c.controlPlane("cp2"), c.controlPlane("cp3")
	c.awaitVoters(api, cp1, cp2, cp3)

	must.Succeed(t, c.Fault(fault.NodeHung, "cp3"))
	cp4 := c.controlPlane("cp4")
	c.logged("cp4: etcd is waiting to join the cluster: etcdserver: unhealthy cluster")
	wantError(t, c.upgrade(api, cp1, "v1.13.10"), codes.Unknown, "is not healthy")
	members := c.awaitMembers(api, cp1, "cp1 cp2 cp3")
	dead := members[slices.IndexFunc(members, func(m *machineapi.EtcdMember) bool { return m.Hostname == "cp3" })]
	must.Succeed(t, holds(dead.PeerUrls[0], cp3.Address.String()+":2380"))
	removal := &machineapi.EtcdRemoveMemberByIDRequest{MemberId: dead.Id}
	must.Succeed(t, api.EtcdRemoveMemberByID(c.on(cp1), removal))
	wantError(t, api.EtcdRemoveMemberByID(c.on(cp1), removal), codes.NotFound, "member not found")
	c.send(c.cloud.Compute, "DELETE", "servers/"+cp3.ID, nil)

	leader := c.awaitVoters(api, cp1, cp2, cp4)
	if heir := must.Get(forfeit(leader))(t); heir == "" || heir == leader.Name {
		t.Errorf("the leader %s named the heir %q", leader.Name, heir)
	}
	must.Succeed(t, api.EtcdLeaveCluster(c.on(cp4), &machineapi.EtcdLeaveClusterRequest{}))
	if files := c.etcdFiles(api, cp4); len(files) != 1 {
		t.Errorf("a node that left keeps %v", files)
	}
	c.awaitVoters(api, cp1, cp2)
	wantError(t, c.upgrade(api, cp1, "v1.13.10"), codes.Unknown, "member count(2)")

	must.Succeed(t, c.Fault(fault.NodeHung, "cp2"))
	eventually(t, "the loss of the quorum", func() error {
		return holds(fmt.Sprint(second(api.EtcdMemberList(c.on(cp1), &machineapi.EtcdMemberListRequest{}))), "no leader")
	})

	// A member that starts without a quorum serves nobody, and only its file can be had.
	c.restart(api, cp1, func() error { return api.Reboot(c.on(cp1)) })
	brief, cancel := context.WithTimeout(c.on(cp1), 3*time.Second)
	defer cancel()
	must.Succeed(t, holds(fmt.Sprint(second(api.EtcdStatus(brief))), "deadline exceeded"))
	must.Succeed(t, etcd.CheckSnapshot(must.Get(io.ReadAll(must.Get(api.Read(c.on(cp1), "/var/lib/etcd/member/snap/db"))(t)))(t), true))
	c.ClearFaults()
	c.awaitVoters(api, cp1, cp2)
	return cp1
}

func (c *cluster) upgrade(api *client.Client, on handmade.Server, version string) error {
	const plain = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba"
	image := strings.TrimPrefix(c.Factory.URL, "http://") + "/openstack-installer/" + plain + ":" + version
	return second(api.UpgradeWithOptions(c.on(on), client.WithUpgradeImage(image))) //nolint:staticcheck // nodes still serve it
}

// restore takes a snapshot, deletes every control plane, and recovers on a new one.
func (c *cluster) restore(api *client.Client, from handmade.Server) handmade.Server {
	t := c.t
	snapshot := must.Get(io.ReadAll(must.Get(api.EtcdSnapshot(c.on(from), &machineapi.EtcdSnapshotRequest{}))(t)))(t)
	for _, server := range c.send(c.cloud.Compute, "GET", "servers?name=cp", nil)["servers"].([]any) {
		c.send(c.cloud.Compute, "DELETE", "servers/"+server.(object)["id"].(string), nil)
	}
	fresh, spoilt := c.controlPlane("cp9"), slices.Clone(snapshot)
	spoilt[len(spoilt)/2]++
	for _, file := range [][]byte{spoilt, snapshot} {
		eventually(t, "the upload", func() error { return second(api.EtcdRecover(c.on(fresh), bytes.NewReader(file))) })
		must.Succeed(t, api.Bootstrap(c.on(fresh), &machineapi.BootstrapRequest{RecoverEtcd: true}))
		state := must.Get(api.ServiceInfo(c.on(fresh), "etcd"))(t)[0].Service.State
		if (state == "Failed") != bytes.Equal(file, spoilt) {
			t.Fatalf("etcd is %s; the file was spoilt: %t", state, bytes.Equal(file, spoilt))
		}
	}
	c.awaitVoters(api, fresh)
	return fresh
}

func TestModelledEtcdAnswersAsTheRealOne(t *testing.T) {
	c := quickRig(t, "").newCluster("demo")
	api := c.talos(c.Endpoint)
	c.restore(api, c.testMembership(api))
}

func TestAnUpgradeEndsInTheNewVersionOrTheOld(t *testing.T) {
	c := quickRig(t, "").newCluster("demo")
	cp, api := c.controlPlane("cp1"), c.talos(c.Endpoint)
	must.Succeed(t, api.Bootstrap(c.on(cp), &machineapi.BootstrapRequest{}))
	worker := c.worker("w1")
	eventually(t, "the worker", func() error { return second(c.bootID(api, worker)) })
	wantError(t, c.upgrade(api, worker, "v1.13.99"), codes.Unknown, "not found")
	must.Succeed(t, c.Fault(fault.ImagePull, "installer"))
	wantError(t, c.upgrade(api, worker, "v1.14.1"), codes.Unknown, "403")
	c.ClearFaults()
	for _, step := range []struct{ rollBack, to, want string }{
		{"w1", "v1.14.1", "v1.13.9"}, {"other", "v1.11.6", "v1.13.9"}, {"other", "v1.14.1", "v1.14.1"},
	} {
		must.Succeed(t, c.Fault(fault.UpgradeRollback, step.rollBack))
		c.restart(api, worker, func() error { return c.upgrade(api, worker, step.to) })
		if got := must.Get(api.Version(c.on(worker)))(t).Messages[0].Version.Tag; got != step.want {
			t.Errorf("%+v: the node runs %s", step, got)
		}
	}
}

func TestOwnMembersWithTheRealPrograms(t *testing.T) {
	tier.Heavy(t) // It starts seven API servers.
	c := newRig(t, lab.Options{OwnMembers: true}).newCluster("demo")
	api, ctx := c.talos(c.Endpoint), t.Context()
	cp := c.testMembership(api)
	worker := c.worker("w1")
	connect := func() kubernetes.Interface {
		config := must.Get(clientcmd.RESTConfigFromKubeConfig(must.Get(api.Kubeconfig(c.on(cp)))(t)))(t)
		config.Host = "https://" + c.Endpoint.String() + ":6443"
		return must.Get(kubernetes.NewForConfig(config))(t)
	}
	kube := connect()
	awaitNode := func(name, want string) {
		t.Helper()
		eventually(t, "the Node "+name, func() error {
			node, err := kube.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
			return errors.Join(err, holds(node.String(), want))
		})
	}
	awaitNode("w1", "KubeletReady")
	awaitNode("cp3", "NodeStatusUnknown")
	eventually(t, "a write", func() error {
		return second(kube.CoreV1().Secrets("default").Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "kept"}}, metav1.CreateOptions{}))
	})

	cp = c.restore(api, cp)
	eventually(t, "the restored Secret", func() error { return second(kube.CoreV1().Secrets("default").Get(ctx, "kept", metav1.GetOptions{})) })
	awaitNode("cp1", "NodeStatusUnknown")
	eventually(t, "the worker", func() error { return second(c.bootID(api, worker)) })
	awaitNode("w1", c.restart(api, worker, func() error { return api.Reboot(c.on(worker)) }))

	// A new authority, certificate name and image, at once.
	ca, old, encode := c.newConfigs("other").bundle.Certs.K8s, c.bundle.Certs.K8s, base64.StdEncoding.EncodeToString
	patch := fmt.Sprintf(`{"cluster":{"ca":{"crt":%q,"key":%q},"acceptedCAs":[{"crt":%q}],`+
		`"apiServer":{"certSANs":["new.example.com"],"image":"registry.k8s.io/kube-apiserver:v1.36.0"}}}`, encode(ca.Crt), encode(ca.Key), encode(old.Crt))
	must.Get(api.ApplyConfiguration(c.on(cp), &machineapi.ApplyConfigurationRequest{
		Data: c.config(machine.TypeControlPlane, patch), Mode: machineapi.ApplyConfigurationRequest_NO_REBOOT,
	}))(t)
	kube = connect()
	eventually(t, "the mirror pod", func() error {
		pod, err := kube.CoreV1().Pods("kube-system").Get(ctx, "kube-apiserver-cp9", metav1.GetOptions{})
		if version := pod.Annotations["talos.dev/config-version"]; err != nil || version != "2" {
			return errors.Join(err, fmt.Errorf("its config has the version %q", version))
		}
		return errors.Join(holds(pod.Status.String(), "Ready:true"), holds(pod.Status.String(), "v1.36.0"))
	})
	conn := must.Get(tls.Dial("tcp", c.Endpoint.String()+":6443", &tls.Config{InsecureSkipVerify: true}))(t) //nolint:gosec // it only reads the certificate
	must.Succeed(t, errors.Join(conn.ConnectionState().PeerCertificates[0].VerifyHostname("new.example.com"), conn.Close()))
}
