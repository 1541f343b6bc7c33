package reconcile

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/dial"
	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/catalog/firewall"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

const (
	// Neutron's agents enforce a rule some seconds after its API has taken it.
	enforceTime = 5 * time.Second
	// lockOutTime outlasts the reload of a load balancer.
	lockOutTime = 20 * time.Second
)

var stepAllow = graph.NewKey("allow-list")

// allowLists shows each change of who may reach the cluster's APIs, and has it approved.
type allowLists struct{}

func (allowLists) Steps(p *pass) error {
	for _, edit := range p.layout.AllowEdits() {
		step := graph.Step{
			ID: stepAllow, Action: graph.Update, Resource: api.ResourceAllowList, Subject: new(strconv.Itoa(edit.Port)),
			Kind: "allow-list", Lead: "allow-list of", Name: "port " + strconv.Itoa(edit.Port), Disruptive: true,
			Detail: rangesText(edit.Was) + " → " + rangesText(edit.Is), After: infra.AfterAllowLists(),
			Run: func(ctx context.Context, task *progress.Task) error { return checkAccess(ctx, task, p, edit) },
		}
		if edit.Narrows() {
			step.Detail += "; all others are locked out, this machine too unless it is among them"
		}
		p.graph.Add(step)
	}
	// No node is touched by a run that is about to lose its route to it.
	p.graph.Delay(roll.Step, stepAllow)
	return nil
}

func rangesText(ranges []string) string {
	if slices.Contains(ranges, "0.0.0.0/0") {
		return "anyone"
	}
	return cmp.Or(strings.Join(ranges, ", "), "the nodes")
}

// checkAccess tells a user who could reach an API before the edit, and no longer can.
func checkAccess(ctx context.Context, task *progress.Task, p *pass, edit infra.AllowEdit) error {
	hosts, reached := []string{p.layout.Addresses().Public.String()}, p.decision.Live.KubeErr == nil
	if edit.Port == firewall.PortTalos {
		hosts, _ = p.Observed.TalosAccess()
		reached = p.decision.Live.TalosErr == nil
	}
	if !reached || !edit.Narrows() {
		return nil
	}
	task.Status("checking that this machine still gets in")
	if err := wait.Sleep(ctx, enforceTime); err != nil {
		return err
	}
	err := wait.For(ctx, "a new connection", lockOutTime, func(ctx context.Context) (pending string, _ error) {
		for _, host := range hosts {
			err := greet(ctx, p.Target.Dial, net.JoinHostPort(host, strconv.Itoa(edit.Port)))
			if err == nil {
				task.Result("this machine still gets in")
				return "", nil
			}
			pending = err.Error()
		}
		return pending, nil
	})
	if !wait.IsTimeout(err) || ctx.Err() != nil {
		return err
	}
	lockOut := problem.New("this machine is locked out: port %d now admits only %s", edit.Port, rangesText(edit.Is)).
		Next("Add this machine's address to endpoint.allow and run `up`, which needs only OpenStack for that.")
	if p.Intent.Until == api.Active {
		task.Warn("%s", lockOut) // Such a run needs no more than OpenStack either.
		return nil
	}
	return lockOut
}

// greet opens a new connection, as an allow-list lets the open ones live on. It goes as far as
// the server's certificate, since a proxy may accept a connection that leads nowhere.
func greet(ctx context.Context, dialer dial.Func, address string) error {
	ctx, cancel := context.WithTimeout(ctx, enforceTime)
	defer cancel()
	conn, err := dialer(ctx, "tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	err = tls.Client(conn, &tls.Config{ServerName: "kubernetes", NextProtos: []string{"h2"}}).HandshakeContext(ctx)
	if errors.As(err, new(*tls.CertificateVerificationError)) {
		return nil
	}
	return err
}
