package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"

	"github.com/openstack-talos/openstack-talos/hack/lab/fault"
	"github.com/openstack-talos/openstack-talos/hack/lab/packets"
	"github.com/openstack-talos/openstack-talos/hack/lab/programs"
	"github.com/openstack-talos/openstack-talos/hack/lab/storage"
)

// container keeps one container of a pod running.
type container struct {
	corev1.Container
	pod     *pod
	kubelet *Kubelet
	client  kubernetes.Interface
	init    bool // the containers after it wait for it

	mu      sync.Mutex
	status  corev1.ContainerStatus
	current *instance
	logs    []string // one file for each start
}

// instance is one run of a container.
type instance struct {
	ports     map[int]packets.Opener
	localOnly bool       // it listens on 127.0.0.1 alone
	wait      func() int // returns the exit code
	killed    bool       // by a test; known once wait has returned
}

// waiting is why a container cannot start, as its status and its event give it.
type waiting struct {
	reason, event string
	error
}

func (c *container) snapshot() corev1.ContainerStatus {
	c.mu.Lock()
	defer c.mu.Unlock()
	return *c.status.DeepCopy()
}

// passed reports whether an init container lets the next one start: it has succeeded, or is a sidecar that runs.
func (c *container) passed(status corev1.ContainerStatus) bool {
	if c.RestartPolicy != nil {
		return status.State.Running != nil || status.RestartCount > 0
	}
	return status.State.Terminated != nil && status.State.Terminated.ExitCode == 0
}

func (c *container) update(change func(*corev1.ContainerStatus)) {
	c.mu.Lock()
	change(&c.status)
	c.mu.Unlock()
	c.kubelet.wake()
}

func (c *container) port(number int) packets.Opener {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current == nil || c.current.localOnly {
		return nil
	}
	return c.current.ports[number]
}

func (c *container) run(ctx context.Context) {
	backOff := 2 * time.Second
	for {
		why := c.runOnce(ctx)
		if ctx.Err() != nil || c.snapshot().State.Terminated != nil {
			return
		}
		if why.error == nil {
			continue
		}
		if errors.Is(why.error, storage.ErrNotAttached) && sleep(ctx, 150*time.Millisecond) {
			continue
		}
		c.block(ctx, why)
		delay := time.Second
		if why.event == "BackOff" {
			delay, backOff = backOff, min(2*backOff, 30*time.Second)
		}
		if !sleep(ctx, delay) {
			return
		}
	}
}

func (c *container) block(ctx context.Context, why waiting) {
	state := corev1.ContainerStateWaiting{Reason: why.reason, Message: why.Error()}
	if old := c.snapshot().State.Waiting; old != nil && *old == state {
		return
	}
	c.update(func(s *corev1.ContainerStatus) { s.State = corev1.ContainerState{Waiting: &state} })
	p := c.pod
	c.kubelet.plane.opts.Logf("%s: pod %s/%s: %s: %v", p.Spec.NodeName, p.Namespace, p.Name, why.reason, why.error)
	// Events are best effort for a real kubelet too.
	_, _ = c.client.CoreV1().Events(p.Namespace).Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: p.Name + "."},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: p.Namespace, Name: p.Name, UID: p.UID},
		Source:         corev1.EventSource{Component: "kubelet", Host: p.Spec.NodeName},
		Type:           corev1.EventTypeWarning, Reason: why.event, Message: why.Error(),
		FirstTimestamp: now(), LastTimestamp: now(), Count: 1,
	}, metav1.CreateOptions{})
}

// runOnce takes the container from its mounts to its exit, or as far as it gets. With no error it is to start again at once.
func (c *container) runOnce(ctx context.Context) waiting {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	plane := c.kubelet.plane
	root := filepath.Join(plane.opts.Dir, "pods", string(c.pod.UID), c.Name)
	defer func() { _ = os.RemoveAll(root) }()
	if err := c.mount(ctx, root); err != nil {
		return waiting{"ContainerCreating", "FailedMount", err}
	}
	image, _ := splitImage(c.Image)
	if err := c.pull(image); err != nil {
		return waiting{"ImagePullBackOff", "Failed", fmt.Errorf("failed to pull image %q: %w", c.Image, err)}
	}
	env, err := c.environment(ctx)
	if user, nonRoot := c.user(); err == nil && nonRoot && user == 0 {
		err = errors.New("container has runAsNonRoot and image will run as root")
	}
	if err != nil {
		return waiting{"CreateContainerConfigError", "Failed", err}
	}

	log := filepath.Join(plane.opts.LogDir, fmt.Sprintf("%s_%s_%.8s_%d.log", c.pod.Name, c.Name, c.pod.UID, len(c.logs)))
	var run *instance
	switch image {
	case ccmProgram:
		run, err = c.startCCM(ctx, root, env, log)
	case programs.Controller:
		run, err = c.startController(ctx, root, env, log)
	case "pause", proxyName: // kube-proxy's work is done for every node, pod or no pod
		run, err = startIdle(ctx, log)
	case "nginx": // it serves nothing here
		run, err = startIdle(ctx, log)
	case "alpine", "busybox":
		run, err = c.startSleep(ctx, log)
	case csiProgram, csiHealth, csiRegistrar, storage.Provisioner, storage.Attacher, storage.Resizer:
		run, err = c.startCSI(ctx, image, root, env, log)
	default:
		run, err = c.startAgnhost(ctx, root, env, log)
	}
	if err != nil {
		return waiting{"RunContainerError", "Failed", err}
	}
	c.noteCNI(env)
	started := now()
	c.update(func(s *corev1.ContainerStatus) {
		s.RestartCount, s.Started = int32(len(c.logs)), new(true)
		s.State = corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: started}}
		c.current, c.logs = run, append(c.logs, log)
	})
	var probing sync.WaitGroup
	probing.Go(func() { c.awaitReady(ctx, run) })
	code := run.wait()
	cancel()
	probing.Wait()
	c.update(func(s *corev1.ContainerStatus) {
		s.Ready, s.Started, c.current = false, new(false), nil
		s.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{ExitCode: int32(code), Reason: "Error", StartedAt: started, FinishedAt: now()}
		c.finish(s, root, log)
	})
	if run.killed {
		return waiting{}
	}
	return waiting{"CrashLoopBackOff", "BackOff", fmt.Errorf("back-off restarting failed container %s in pod %s", c.Name, c.pod.Name)}
}

func (c *container) pull(image string) error {
	if args, ok := c.kubelet.plane.opts.Faults.Get(fault.ImagePull); ok && strings.Contains(c.Image, args[0]) {
		return errors.New("the registry answered 503 Service Unavailable")
	}
	known := []string{ccmProgram, programs.Controller, proxyName, "agnhost", "pause", "nginx", "alpine", "busybox"}
	if !slices.Contains(known, image) && !isCSI(image) {
		return errors.New("not found: the lab has only the images " + strings.Join(known, ", ") + " and those of Cinder CSI")
	}
	return c.kubelet.machine.Load().Pull()
}

// user returns whom the container runs as. No image names a user.
func (c *container) user() (id int64, nonRoot bool) {
	own := cmp.Or(c.SecurityContext, &corev1.SecurityContext{})
	shared := cmp.Or(c.pod.Spec.SecurityContext, &corev1.PodSecurityContext{})
	return *cmp.Or(own.RunAsUser, shared.RunAsUser, new(int64(0))), *cmp.Or(own.RunAsNonRoot, shared.RunAsNonRoot, new(false))
}

// awaitReady marks the container ready once all its probes pass, ignoring their delays.
func (c *container) awaitReady(ctx context.Context, run *instance) {
	for _, probe := range []*corev1.Probe{c.StartupProbe, c.LivenessProbe, c.ReadinessProbe} {
		for tries := 1; probe != nil; tries++ {
			err := c.probe(run, probe)
			if err == nil {
				break
			}
			if tries == 50 {
				c.kubelet.plane.opts.Logf("pod %s/%s: a probe keeps failing: %v", c.pod.Namespace, c.pod.Name, err)
			}
			if !sleep(ctx, 200*time.Millisecond) {
				return
			}
		}
	}
	c.update(func(s *corev1.ContainerStatus) { s.Ready = true })
}

func (c *container) probe(run *instance, probe *corev1.Probe) error {
	var host string
	var port intstr.IntOrString
	switch {
	case probe.HTTPGet != nil:
		host, port = probe.HTTPGet.Host, probe.HTTPGet.Port
	case probe.TCPSocket != nil:
		host, port = probe.TCPSocket.Host, probe.TCPSocket.Port
	default:
		return errors.New("the lab runs only HTTP and TCP probes")
	}
	number := port.IntValue()
	if i := slices.IndexFunc(c.Ports, func(p corev1.ContainerPort) bool { return p.Name != "" && p.Name == port.StrVal }); i >= 0 {
		number = int(c.Ports[i].ContainerPort)
	}
	open, local := run.ports[number], host == "127.0.0.1" || host == "localhost"
	if open == nil || run.localOnly && !local || local && !c.pod.Spec.HostNetwork {
		return fmt.Errorf("nothing listens on %s:%d", cmp.Or(host, c.pod.ip.String()), number)
	}
	if probe.HTTPGet == nil {
		conn, err := open()
		if err != nil {
			return err
		}
		return conn.Close()
	}
	status, err := packets.Probe(open, strings.ToLower(string(probe.HTTPGet.Scheme)), probe.HTTPGet.Path)
	if err == nil && status >= http.StatusBadRequest {
		err = fmt.Errorf("status %d", status)
	}
	return err
}

// startPorter stands in for `agnhost porter`, which answers on port N with the value of SERVE_PORT_N.
func (c *container) startPorter(ctx context.Context, env map[string]string, log string) (*instance, error) {
	exit := func(message string) (*instance, error) {
		return &instance{wait: func() int { return 1 }}, os.WriteFile(log, []byte(message+"\n"), 0o600)
	}
	if args := c.arguments(env); len(args) == 0 || args[0] != "porter" {
		return exit("the lab's agnhost has only the command porter")
	}
	run := &instance{ports: map[int]packets.Opener{}, wait: func() int {
		<-ctx.Done()
		return 0
	}}
	for name, value := range env {
		if text, ok := strings.CutPrefix(name, "SERVE_PORT_"); ok {
			port, err := strconv.Atoi(text)
			if err != nil {
				return exit("listen tcp: unknown port " + text)
			}
			run.ports[port] = serveText(ctx, func() (int, string) { return http.StatusOK, value })
		}
	}
	return run, os.WriteFile(log, fmt.Appendf(nil, "porter serves %d port(s)\n", len(run.ports)), 0o600)
}
