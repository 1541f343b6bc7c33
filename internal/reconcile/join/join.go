// Package join owns a worker's way from its user data to its full config. Its
// bootstrap token is made valid, the kubelet joins, the rest of the config follows
// over the Talos API, and the token is revoked. How far that has come is read from
// the Node, the token's Secret and the running config, so any run can go on with it.
package join

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
)

// Timeout is how long a worker gets, from when its server runs and Kubernetes answers.
const Timeout = 20 * time.Minute

// Worker is one worker that may not have its full config yet.
type Worker struct {
	Name    string
	Secrets *secrets.Bundle
	// Answers says that its Talos API is known to be up, which is otherwise not tried before it has a Node.
	Answers bool
	// FromTemplate says that the controller built it. Its token is then left as it is, and made anew only if it has run out.
	FromTemplate bool
	// Configure makes the config that the file gives it.
	Configure func(running config.Provider) ([]byte, error)

	// looked says that Kubernetes was asked, and expected that the worker is known to be on its way.
	looked, expected bool
	registered       bool
	// before is the kubelet as it was before the full config was sent.
	before *talos.Kubelet
}

// Advance takes the worker as far as it can go now, and says what it waits for. With an error, waiting will not help.
func (w *Worker) Advance(ctx context.Context, client kubernetes.Interface, machine talos.Node) (string, error) {
	if !w.looked {
		if err := w.invite(ctx, client); err != nil {
			return pendingOr(err)
		}
		w.looked = true
	}
	asking, cancel := context.WithTimeout(ctx, wait.CallTimeout)
	defer cancel()
	// Each call that a control plane cannot forward lengthens its pause before the next attempt.
	if !w.Answers {
		if err := w.findNode(asking, client); err != nil {
			return pendingOr(err)
		}
		if !w.registered {
			return "its kubelet has not registered", nil
		}
	}
	running, err := machine.Config(asking)
	if err != nil && !w.expected {
		return "", ctx.Err() // It joined long ago, for all that is known.
	} else if err != nil {
		return "its Talos API does not answer: " + talos.Reason(err), nil
	}
	if machineconfig.IsFirst(running, w.Name) {
		w.expected = true
		if pending, err := w.complete(ctx, machine, running); pending != "" || err != nil {
			return pending, err
		}
	}
	// The kubelet may not have its certificate yet, but it now has the cluster's own token to get one with.
	if err := w.token(client).revoke(ctx); err != nil {
		return pendingOr(err)
	}
	return w.restarting(ctx, machine), nil
}

// invite leaves the token of a worker that has a Node as it is, so that a leaked one does not come back to life.
func (w *Worker) invite(ctx context.Context, client kubernetes.Interface) error {
	ctx, cancel := context.WithTimeout(ctx, 3*wait.CallTimeout)
	defer cancel()
	if err := w.findNode(ctx, client); err != nil {
		return err
	}
	if w.registered || w.FromTemplate {
		secret, err := w.token(client).find(ctx)
		w.expected = secret != nil
		if err != nil || w.registered || w.expected {
			return err
		}
	}
	w.expected = true
	return w.token(client).enable(ctx)
}

func (w *Worker) findNode(ctx context.Context, client kubernetes.Interface) error {
	if w.registered {
		return nil
	}
	_, err := client.CoreV1().Nodes().Get(ctx, w.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	w.registered = err == nil
	return err
}

func (w *Worker) complete(ctx context.Context, machine talos.Node, running config.Provider) (string, error) {
	full, err := w.Configure(running)
	if err != nil {
		return "", err
	}
	text, err := machineconfig.Complete(running, full, w.Secrets)
	if err != nil {
		return "", err
	}
	kubelet, err := machine.Kubelet(ctx)
	if err == nil {
		w.before = &kubelet
		err = machine.ApplyConfig(ctx, text)
	}
	if talos.Transient(err) {
		return talos.Reason(err), nil
	} else if err != nil {
		return "", fmt.Errorf("it does not take its full config: %s", machineconfig.Hide(talos.Reason(err), text))
	}
	return "", nil
}

// restarting keeps the kubelet from before the full config, which Talos restarts for the other token, from being taken for healthy.
func (w *Worker) restarting(ctx context.Context, machine talos.Node) string {
	if w.before == nil {
		return ""
	}
	kubelet, err := machine.Kubelet(ctx)
	if err != nil {
		return talos.Reason(err)
	}
	if !kubelet.Healthy || kubelet.Since.Equal(w.before.Since) {
		return "its kubelet is not back with the full config: " + kubelet.LastEvent
	}
	return ""
}

// pendingOr allows for Kubernetes' own cleaner of expired tokens, and for a write whose reply was lost.
func pendingOr(err error) (string, error) {
	return kube.Pending(err, kube.TimedOut, apierrors.IsConflict, apierrors.IsNotFound, apierrors.IsAlreadyExists)
}

// Explain gives the error of a wait for Advance its next step.
func (w *Worker) Explain(err error) error {
	var timeout *wait.TimeoutError
	if !errors.As(err, &timeout) {
		return err
	}
	return problem.New("%w", timeout).
		Next("Read `openstack console log show %s`. Correct the patch, proxy, mirror or time server at fault, and `up` replaces the worker. "+
			"If it reaches its registry or time server only through a VPN, set talos.vpnBeforeJoin and delete the server.", w.Name)
}
