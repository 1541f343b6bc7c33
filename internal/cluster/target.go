// Package cluster owns the way to a cluster (Target), and what is read of one that runs (State).
package cluster

import (
	"cmp"
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/openstack-talos/openstack-talos/internal/base/buildinfo"
	"github.com/openstack-talos/openstack-talos/internal/base/dial"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/internal/store/userconfig"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Target is the way to one cluster: its cloud, its Kubernetes API and its Talos API.
// Each connection is made on first use and then kept. It is safe for concurrent use.
type Target struct {
	Name string
	// Spec is nil for a cluster that was built elsewhere. StateDir is then empty.
	Spec     *spec.Cluster
	StateDir string
	// Options have their defaults filled in.
	Options api.Options
	// Route says how the two APIs are reached. Change it with Via.
	Route Route
	// Dial reaches the cluster's addresses.
	Dial   dial.Func
	Report progress.Reporter

	// session is shared with the targets that Via makes.
	session *lazy[*openstack.Session]
	kube    *lazy[*kube.Client]
	talos   *lazy[*talos.Client]
}

// Route is the addresses of a cluster's APIs, and the credentials for them.
type Route struct {
	// Secrets sign an administrator's certificates.
	Secrets *secrets.Bundle
	// Public is the address of the Kubernetes API, and Private the one that Talos's certificates name, or "" for each one dialled.
	Public, Private string
	TalosEndpoints  []string

	// Kube and Talos come from a kubeconfig and a talosconfig. Each takes the place of the fields above for its API.
	Kube  *kube.Client
	Talos *talos.Options
}

// RouteOf returns the route to a cluster as the cloud has it.
func RouteOf(bundle *secrets.Bundle, observed *infra.Observed) Route {
	endpoints, _ := observed.TalosAccess()
	endpoint, _ := observed.Endpoint()
	return Route{Secrets: bundle, Public: observed.PublicAddress(), Private: endpoint.TalosName(observed.PrivateAddress()), TalosEndpoints: endpoints}
}

// NewTarget returns the cluster of a file, or of none if that is nil. It has no route yet, and makes no call.
func NewTarget(file *spec.Cluster, opts api.Options) (*Target, error) {
	if opts.Getenv == nil {
		opts.Getenv = os.Getenv
	}
	t := &Target{Spec: file, Options: opts, Report: opts.Progress, session: &lazy[*openstack.Session]{}}
	var proxy string
	if file != nil {
		t.Name = file.Name
		t.StateDir = state.Dir(file.File(), file.Name, opts.StateDir)
		proxy = file.Endpoint.SOCKS5
	}
	var err error
	if t.Dial, err = dial.Via(proxy); err != nil {
		return nil, err
	}
	return t.Via(Route{}), nil
}

// Via returns the same cluster and cloud login, with connections of its own along the route.
// A step that follows a change of the control planes or of CRDs takes a new one, as a kept
// connection may lead to a server that is gone, and Kubernetes' discovery is cached.
func (t *Target) Via(route Route) *Target {
	other := *t
	other.Route = route
	other.kube = &lazy[*kube.Client]{}
	other.talos = &lazy[*talos.Client]{}
	return &other
}

// Connect observes a file's cluster that has servers and is not stopped, and returns it with its route.
func (t *Target) Connect(ctx context.Context) (*Target, *infra.Observed, error) {
	store, observed, err := t.Existing(ctx)
	if err == nil {
		err = observed.RefuseStopped()
	}
	if err != nil {
		return nil, nil, err
	}
	return t.Via(RouteOf(store.Secrets, observed)), observed, nil
}

// LoadLogin reads an entry of clouds.yaml, or the OS_* variables.
func (t *Target) LoadLogin(cloudName, region string) (*clouds.Cloud, error) {
	login, err := clouds.Load(clouds.Options{Cloud: cloudName, Region: region, Getenv: t.Options.Getenv, Prompt: t.Options.Password})
	return login, problem.WithCode(api.ErrorInvalidLogin, err)
}

// Cloud is Session for work on the cluster. That of a file needs Nova and Neutron.
func (t *Target) Cloud(ctx context.Context) (*openstack.Session, error) {
	session, err := t.Session(ctx)
	if err == nil && t.Spec != nil {
		err = session.Require(openstack.Compute, openstack.Network)
	}
	if err != nil {
		return nil, err
	}
	return session, nil
}

// Session logs in to OpenStack.
func (t *Target) Session(ctx context.Context) (*openstack.Session, error) {
	return t.session.get(func() (*openstack.Session, error) {
		entry, region := t.Options.Cloud, ""
		if t.Spec != nil {
			entry, region = cmp.Or(entry, t.Spec.Cloud), t.Spec.Region
		}
		login, err := t.LoadLogin(entry, region)
		if err != nil {
			return nil, err
		}
		return openstack.Connect(ctx, login, openstack.Options{UserAgent: buildinfo.UserAgent(), Log: t.Options.Log})
	})
}

// Kube returns the connection to Kubernetes. It goes by address, as the user cannot
// point a DNS name at one that did not exist a minute ago.
func (t *Target) Kube(context.Context) (*kube.Client, error) {
	return t.kube.get(func() (*kube.Client, error) {
		if t.Route.Kube != nil {
			return t.Route.Kube, nil
		}
		if t.Route.Secrets == nil {
			return nil, errors.New("there is no kubeconfig")
		}
		config, err := userconfig.Kubeconfig(t.accessTo(t.Route.Secrets, t.Route.Public), nil, time.Now())
		if err != nil {
			return nil, err
		}
		// Every API server's certificate has this name, while a new floating IP is in none yet.
		return kube.FromKubeconfigAs(config, "kubernetes")
	})
}

// Talos returns the connection to Talos, which Close ends.
func (t *Target) Talos(ctx context.Context) (*talos.Client, error) {
	return t.talos.get(func() (*talos.Client, error) { return t.DialTalos(ctx) })
}

// DialTalos returns a new connection to Talos, which the caller closes.
func (t *Target) DialTalos(ctx context.Context) (*talos.Client, error) {
	route := t.Route
	switch {
	case route.Talos != nil:
		options := *route.Talos
		options.Dial = t.Dial
		return talos.Connect(ctx, options)
	case route.Secrets == nil:
		return nil, errors.New("there is no talosconfig")
	case len(route.TalosEndpoints) == 0:
		return nil, problem.New("no control plane has an address at which its Talos API can be reached").Next("Attach their floating IPs again.")
	}
	to := t.accessTo(route.Secrets, "")
	to.TalosEndpoints = route.TalosEndpoints
	config, err := userconfig.Talosconfig(to, nil, time.Now())
	if err != nil {
		return nil, err
	}
	// The nodes' certificates always name the private endpoint. A new floating IP
	// is added to them only through this connection.
	return talos.Connect(ctx, talos.Options{Talosconfig: config, ServerName: route.Private, Dial: t.Dial})
}

// Close ends the connection that Talos made, if any.
func (t *Target) Close() {
	if client := t.talos.take(); client != nil {
		_ = client.Close() // Nothing is written through it any more.
	}
}

// lazy keeps the first value that was made without an error.
type lazy[T comparable] struct {
	mu    sync.Mutex
	value T
}

func (l *lazy[T]) get(create func() (T, error)) (T, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var none T
	if l.value != none {
		return l.value, nil
	}
	value, err := create()
	if err != nil {
		return none, err
	}
	l.value = value
	return value, nil
}

// take returns the value, and forgets it.
func (l *lazy[T]) take() T {
	l.mu.Lock()
	defer l.mu.Unlock()
	var value T
	value, l.value = l.value, value
	return value
}
