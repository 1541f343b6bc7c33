package kube

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/openstack-talos/openstack-talos/hack/lab/packets"
	"github.com/openstack-talos/openstack-talos/hack/lab/process"
)

// reroot returns a real program's arguments and environment, with their paths moved below the container's root.
func reroot(root string, command []string, env map[string]string) (args, environ []string) {
	move := func(value string) string {
		if strings.HasPrefix(value, "/") {
			return filepath.Join(root, filepath.Clean(value))
		}
		return value
	}
	for _, arg := range command {
		if name, value, ok := strings.Cut(arg, "="); ok {
			args = append(args, name+"="+move(value))
		} else {
			args = append(args, move(arg))
		}
	}
	for name, value := range env {
		if !strings.HasPrefix(name, "KUBERNETES_SERVICE_") {
			environ = append(environ, name+"="+move(value))
		}
	}
	return args, environ
}

// inClusterConfig writes a kubeconfig for the pod's token, whose own path is fixed. It returns "" for a pod that has none.
func (c *container) inClusterConfig(root string, env map[string]string) (string, error) {
	token := filepath.Join(root, "var/run/secrets/kubernetes.io/serviceaccount/token")
	if _, err := os.Stat(token); errors.Is(err, os.ErrNotExist) {
		return "", nil
	}
	plane := c.kubelet.plane
	server, kubeconfig := plane.api, filepath.Join(root, "in-cluster.conf")
	if err := c.reachAPI(env); err != nil {
		plane.opts.Logf("pod %s/%s cannot reach the API server: %v", c.pod.Namespace, c.pod.Name, err)
		server = plane.proxy // which speaks no TLS
	}
	return kubeconfig, plane.writeKubeconfig(kubeconfig, server, &clientcmdapi.AuthInfo{TokenFile: token})
}

// expose returns the loopback address on which a real program is to listen, in place of a port of its pod.
func (i *instance) expose(port int) (netip.AddrPort, error) {
	addrs, err := process.FreeAddresses(1)
	if err != nil {
		return netip.AddrPort{}, err
	}
	if i.ports == nil {
		i.ports = map[int]packets.Opener{}
	}
	i.ports[port] = func() (net.Conn, error) { return dial(addrs[0]) }
	return addrs[0], nil
}

// reachAPI says why the address in the pod's environment would not lead to the API server.
func (c *container) reachAPI(env map[string]string) error {
	m := c.kubelet.machine.Load()
	host, port := env["KUBERNETES_SERVICE_HOST"], cmp.Or(env["KUBERNETES_SERVICE_PORT"], "443")
	switch host {
	case "":
		if !m.Config.Cluster().Proxy().Enabled() {
			return errors.New("without kube-proxy nothing serves the kubernetes Service")
		}
		return nil
	case "localhost", "127.0.0.1":
		prism := m.Config.Machine().Features().KubePrism()
		viaPrism := prism.Enabled() && port == strconv.Itoa(prism.Port())
		direct := m.Config.Machine().Type().IsControlPlane() && port == strconv.Itoa(m.Config.Cluster().LocalAPIServerPort())
		if !c.pod.Spec.HostNetwork || !viaPrism && !direct {
			return fmt.Errorf("nothing listens on %s:%s in its network namespace", host, port)
		}
		return nil
	}
	addr, err := netip.ParseAddrPort(net.JoinHostPort(host, port))
	if err != nil {
		return err
	}
	conn, err := m.Network.Dial(m.Server.ID, addr)
	if err != nil {
		return err
	}
	return conn.Close()
}

var acquiredLease = regexp.MustCompile(`(?i)successfully acquired lease\W+(?:lock\W+)?([\w.-]+)/([\w.-]+)`)

// leaseReleaser is called before a program starts. Once that has ended, the result frees the lease that it held,
// in place of the wait for it to lapse. After a reboot the log also tells of earlier leaders, which are passed over.
func (c *ControlPlane) leaseReleaser(log string) func() {
	earlier, _ := os.ReadFile(log) // without a log it never led
	return func() {
		text, _ := os.ReadFile(log)
		if held := acquiredLease.FindSubmatch(bytes.TrimPrefix(text, earlier)); held != nil {
			c.freeLease(string(held[1]), string(held[2]))
		}
	}
}

// freeLease keeps trying, as the API server may have gone down with the holder.
func (c *ControlPlane) freeLease(namespace, name string) {
	ctx, cancel := context.WithTimeout(c.ctx, time.Minute)
	defer cancel()
	var err error
	ended := time.Now()
	if !await(ctx, func() error {
		err = freeUnlessTaken(ctx, c.admin.CoordinationV1().Leases(namespace), name, ended)
		return err
	}) && c.ctx.Err() == nil {
		c.opts.Logf("release lease %s: %v", name, err)
	}
}

// freeUnlessTaken leaves the lease to a holder that has come since. A write that failed may yet have been stored,
// and to repeat it would make two leaders.
func freeUnlessTaken(ctx context.Context, leases coordination.LeaseInterface, name string, since time.Time) error {
	lease, err := leases.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && lease.Spec.AcquireTime != nil && lease.Spec.AcquireTime.After(since) {
		return nil
	} else if err != nil {
		return err
	}
	lease.Spec.HolderIdentity = new("")
	_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	return err
}
