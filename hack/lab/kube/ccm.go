package kube

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/openstack-talos/openstack-talos/hack/lab/process"
)

// startCCM runs the real cloud controller manager with the container's arguments, files and token.
func (c *container) startCCM(ctx context.Context, root string, env map[string]string, log string) (*instance, error) {
	plane := c.kubelet.plane
	// The image has no entry point, so the pod must name the program.
	command := c.arguments(env)
	program := cmp.Or(append(c.Command[:len(c.Command):len(c.Command)], command...)...)
	if program != "" && program != ccmProgram && program != "/bin/"+ccmProgram {
		return nil, fmt.Errorf("exec: %q: executable file not found in $PATH", program)
	}
	if len(c.Command) == 0 && len(command) > 0 {
		command = command[1:]
	}

	args, environ := reroot(root, command, env)
	given := flagValues(command)
	// The same token serves all three of its uses.
	kubeconfig, err := c.inClusterConfig(root, env)
	if err != nil {
		return nil, err
	}
	if kubeconfig != "" {
		args = append(args, "--kubeconfig="+kubeconfig, "--authentication-kubeconfig="+kubeconfig, "--authorization-kubeconfig="+kubeconfig)
	}
	run := &instance{localOnly: given["bind-address"] == "127.0.0.1"}
	if port, _ := strconv.Atoi(cmp.Or(given["secure-port"], "10258")); port != 0 {
		addr, err := run.expose(port)
		if err != nil {
			return nil, err
		}
		args = append(args, "--bind-address="+addr.Addr().String(), fmt.Sprint("--secure-port=", addr.Port()))
		if given["tls-cert-file"] == "" { // spares it the second that an RSA key takes
			args = append(args, "--tls-cert-file=self-signed.pem", "--tls-private-key-file=self-signed.pem")
		}
	}
	// A busy machine must not cost the leader its lease; releasing it keeps the hand-over quick.
	releaseLease := plane.leaseReleaser(log)
	args = append(args, "--leader-elect-lease-duration=120s", "--leader-elect-renew-deadline=100s", "--leader-elect-retry-period=1s")

	done, err := plane.launch(ctx, folder(plane.opts.Dir), ccmProgram, args, append(environ, "GOMAXPROCS=1"), log)
	run.wait = func() int {
		defer releaseLease()
		return process.ExitCode(<-done)
	}
	return run, err
}
