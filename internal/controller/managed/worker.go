package managed

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/kube/jointoken"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/openstack/lease"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
)

// Worker describes one worker to build.
type Worker struct {
	Template *controllerconfig.Template
	Flavor   infra.Flavor
	// Name is from NodeName. Zone is "" if Nova is to choose.
	Name, Zone string
	// Claim and Registration are for a scaled node, and Vacancy is for a fixed one.
	Claim        string
	Registration *machineconfig.Registration
	Vacancy      *infra.Vacancy
}

const (
	// suffixLetters are those of Kubernetes' own random names, from which a fixed node's suffix comes. They spell no words.
	suffixLetters = "bcdfghjklmnpqrstvwxz2456789"
	suffixLength  = 5
	// leaseMaxAge lets launches that come together share one look at the lease.
	leaseMaxAge = 2 * time.Second
)

// ErrRemoving means that `down` is at work, and would miss a node that is built now.
var ErrRemoving = errors.New("the cluster is being removed")

// NodeName returns NAME-POOL-SUFFIX. The same seed gives the same name.
func NodeName(cluster, pool, seed string) string {
	sum := sha256.Sum256([]byte(seed))
	number, suffix := binary.BigEndian.Uint64(sum[:]), make([]byte, suffixLength)
	for i := range suffix {
		suffix[i] = suffixLetters[number%uint64(len(suffixLetters))]
		number /= uint64(len(suffixLetters))
	}
	return cluster + "-" + pool + "-" + string(suffix)
}

// Launch makes a worker's bootstrap token valid and builds its server, as infra.Fleet.Launch does.
// It refuses while the cluster is being removed.
func (c *Cluster) Launch(ctx context.Context, worker Worker) (*infra.Server, error) {
	fleet, err := c.Fleet(ctx)
	if err != nil {
		return nil, err
	}
	config, err := worker.Template.Config.ForNode(worker.Name, worker.Registration)
	if err != nil {
		return nil, err
	}
	userData, err := machineconfig.UserData(config)
	if err != nil {
		return nil, err
	}
	server, err := fleet.Launch(ctx, infra.Launch{
		Template: worker.Template.Server, Hash: worker.Template.Hash, Flavor: worker.Flavor, Name: worker.Name, Zone: worker.Zone,
		Claim: worker.Claim, Vacancy: worker.Vacancy, UserData: userData,
		// This is not called for a server that exists, so the token of a node that has joined never comes back to life.
		Prepare: func(ctx context.Context) error {
			if err := c.removal.refuse(ctx, fleet); err != nil {
				return err
			}
			return c.enableToken(ctx, worker.Name, worker.Template.Config.Token(worker.Name))
		},
	})
	if errors.As(err, new(*infra.NoRoomError)) || errors.Is(err, infra.ErrBuildFailed) {
		if err := c.RevokeToken(ctx, worker.Name); err != nil {
			c.Log.Warn("the token of a server that was not built stays until it expires", "node", worker.Name, "error", err)
		}
	}
	return server, err
}

// removalCheck remembers the last look at the cluster's lease.
type removalCheck struct {
	mu      sync.Mutex
	asked   time.Time
	command string
}

func (r *removalCheck) refuse(ctx context.Context, fleet *infra.Fleet) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.asked) > leaseMaxAge {
		command, err := lease.HeldFor(ctx, fleet.Session, fleet.Owner.Name)
		if err != nil {
			return fmt.Errorf("reading the cluster's lease: %w", err)
		}
		r.command, r.asked = command, time.Now()
	}
	if r.command == lease.Down {
		return ErrRemoving
	}
	return nil
}

// enableToken makes a token valid from now. The controller may not read or change Secrets there, so it replaces that of an earlier try.
func (c *Cluster) enableToken(ctx context.Context, node, token string) error {
	secrets := c.Kube.CoreV1().Secrets(metav1.NamespaceSystem)
	// The API server judges the expiry, and the clock of a controller outside the cluster may be off.
	probe := func() (*corev1.Secret, error) {
		return secrets.Create(ctx, jointoken.Secret(node, token, time.Now()), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	}
	dated, err := probe()
	if apierrors.IsAlreadyExists(err) {
		if err := c.RevokeToken(ctx, node); err != nil {
			return err
		}
		dated, err = probe()
	}
	if err == nil {
		_, err = secrets.Create(ctx, jointoken.Secret(node, token, dated.CreationTimestamp.Time), metav1.CreateOptions{})
	}
	if err != nil {
		return fmt.Errorf("making the bootstrap token of %s: %w", node, err)
	}
	return nil
}

// RevokeToken ends the bootstrap token of a node that has joined, or is gone.
func (c *Cluster) RevokeToken(ctx context.Context, node string) error {
	err := c.Kube.CoreV1().Secrets(metav1.NamespaceSystem).Delete(ctx, jointoken.SecretName(machineconfig.JoinTokenID(node)), metav1.DeleteOptions{})
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("revoking the bootstrap token of %s: %w", node, err)
	}
	return nil
}
