package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/hack/lab/fault"
	"github.com/openstack-talos/openstack-talos/hack/lab/storage"
)

// mountClaim links a folder of the container to the one that stands for a Cinder volume. Other volumes are not modelled.
func (c *container) mountClaim(ctx context.Context, claim, at string) error {
	disk, err := c.node().Disk(ctx, c.pod.Namespace, claim)
	if disk != nil {
		if _, known := c.pod.volumes.LoadOrStore(corev1.UniqueVolumeName("kubernetes.io/csi/"+disk.Driver+"^"+disk.VolumeHandle), nil); !known {
			c.kubelet.wake()
		}
	}
	if err != nil || disk == nil {
		return err
	}
	opts := c.kubelet.plane.opts
	if opts.Faults.Has(fault.MountFails) {
		return fmt.Errorf("rpc error: code = Internal desc = no device has the serial number %s", disk.VolumeHandle)
	}
	data := filepath.Join(opts.Dir, "volumes", filepath.Join("/", disk.VolumeHandle))
	if opts.Faults.Has(fault.BlankVolumes) {
		err = os.RemoveAll(data)
	}
	return errors.Join(err, os.MkdirAll(data, 0o700), os.MkdirAll(filepath.Dir(at), 0o700), os.Symlink(data, at))
}

// volumesInUse lists what the node's pods have or wait for. kube-controller-manager
// detaches a volume only once a report has left it out.
func (k *Kubelet) volumesInUse() (names []corev1.UniqueVolumeName) {
	for _, p := range k.pods {
		if slices.ContainsFunc(p.containers, func(c *container) bool { return c.snapshot().State.Terminated == nil }) {
			for name := range p.volumes.Range {
				names = append(names, name.(corev1.UniqueVolumeName))
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// startAgnhost stands in for the image's two programs that the lab knows.
func (c *container) startAgnhost(ctx context.Context, root string, env map[string]string, log string) (*instance, error) {
	if len(c.Command) == 0 || c.Command[0] != "/bin/sh" {
		return c.startPorter(ctx, env, log)
	}
	err := errors.New("the lab's shell runs only with -c")
	if args := c.arguments(env); len(args) == 2 && args[0] == "-c" {
		err = storage.Shell(args[1], func(file string, write bool) (string, error) { return c.open(root, file, write) })
	}
	if err != nil {
		return &instance{wait: func() int { return 1 }}, os.WriteFile(log, []byte(err.Error()+"\n"), 0o600)
	}
	return &instance{wait: func() int { return 0 }}, os.WriteFile(log, nil, 0o600)
}

// open returns where a file of the container lies on this machine.
func (c *container) open(root, file string, write bool) (string, error) {
	file = filepath.Join("/", file)
	if file == c.TerminationMessagePath {
		return filepath.Join(root, "termination-log"), nil
	}
	user, _ := c.user()
	switch volume, mount := c.volumeAt(file); {
	case !write:
	case volume.Name == "" || mount.ReadOnly:
		return "", errors.New("Read-only file system") //nolint:staticcheck // the shell's words
	// A new file system belongs to root.
	case user != 0 && cmp.Or(c.pod.Spec.SecurityContext, &corev1.PodSecurityContext{}).FSGroup == nil:
		return "", errors.New("Permission denied") //nolint:staticcheck // the shell's words
	}
	return filepath.Join(root, file), nil
}

// finish makes a container's exit its last, if the pod's restart policy says so.
func (c *container) finish(status *corev1.ContainerStatus, root, log string) {
	end, policy := status.LastTerminationState.Terminated, c.pod.Spec.RestartPolicy
	if end.ExitCode == 0 {
		end.Reason = "Completed"
	}
	switch {
	case c.RestartPolicy != nil:
		policy = corev1.RestartPolicy(*c.RestartPolicy)
	case c.init && policy == corev1.RestartPolicyAlways:
		policy = corev1.RestartPolicyOnFailure
	}
	if policy == corev1.RestartPolicyAlways || policy == corev1.RestartPolicyOnFailure && end.ExitCode != 0 {
		return
	}
	message, _ := os.ReadFile(filepath.Join(root, "termination-log")) // most write none
	if len(message) == 0 && end.ExitCode != 0 && c.TerminationMessagePolicy == corev1.TerminationMessageFallbackToLogsOnError {
		message, _ = os.ReadFile(log)
	}
	end.Message, status.Ready = string(message), c.init && end.ExitCode == 0
	status.State, status.LastTerminationState = corev1.ContainerState{Terminated: end}, corev1.ContainerState{}
}

// finalPhase returns phase unless every container has ended for good.
func finalPhase(statuses []corev1.ContainerStatus, phase corev1.PodPhase) corev1.PodPhase {
	final := corev1.PodSucceeded
	for _, status := range statuses {
		if end := status.State.Terminated; end == nil {
			return phase
		} else if end.ExitCode != 0 {
			final = corev1.PodFailed
		}
	}
	return final
}
