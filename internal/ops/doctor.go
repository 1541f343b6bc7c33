package ops

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/base/textfile"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/doctor"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Doctor says what is wrong with the file's cluster, and why. It writes nothing.
func (c *Cluster) Doctor(ctx context.Context, opts doctor.Options) (*doctor.Report, error) {
	folder, err := c.Store()
	if err != nil {
		return nil, err
	}
	if folder == nil {
		return nil, problem.New("the cluster %s has no state folder at %s", c.Spec.Name, c.StateDir).
			Next("Build it with `up`, point --state-dir at its folder, or name it with --context.")
	}
	target := doctor.Target{Cluster: c.Target, Name: c.Spec.Name, Dial: c.Dial, Proxied: c.Spec.Endpoint.SOCKS5 != "", Own: &doctor.Own{File: c.Spec}, Secrets: c.secretsOf(folder)}
	if err := c.reachCloud(ctx, &target, folder, opts); err != nil {
		return nil, err
	}
	c.reachAPIs(ctx, &target, folder)
	if target.Talos != nil {
		defer target.Talos.Close()
	}
	read := c.Status
	if target.Cloud == nil {
		read = func(context.Context) (*Status, error) { return nil, target.CloudErr }
	}
	report := examine(ctx, target, opts, read)
	if opts.Collect {
		c.attachFiles(report)
	}
	return report, ctx.Err()
}

// doctorOf is Doctor for a cluster that was built elsewhere.
func (c *Cluster) doctorOf(ctx context.Context, target doctor.Target, opts doctor.Options) (*doctor.Report, error) {
	return examine(ctx, target, opts, func(ctx context.Context) (*Status, error) {
		if target.Kube == nil {
			return nil, target.KubeErr
		}
		return c.Status(ctx)
	}), ctx.Err()
}

// examine reads the status for a bundle while the doctor works.
func examine(ctx context.Context, target doctor.Target, opts doctor.Options, read func(context.Context) (*Status, error)) *doctor.Report {
	if !opts.Collect {
		return doctor.Examine(ctx, target, opts)
	}
	status := make(chan []byte, 1)
	go func() {
		ctx, cancel := context.WithTimeout(ctx, opts.CloudTimeout())
		defer cancel()
		found, err := read(ctx)
		if found == nil {
			found = &Status{Cluster: target.Name, State: api.StateUnreachable, Reason: err.Error()}
		}
		text, _ := json.MarshalIndent(found, "", "  ") // It holds only text and numbers.
		status <- text
	}()
	report := doctor.Examine(ctx, target, opts)
	report.Attach("status.json", <-status)
	return report
}

// reachCloud fails only if the login leads elsewhere. A cloud that cannot be read is for the doctor to tell.
func (c *Cluster) reachCloud(ctx context.Context, target *doctor.Target, folder *state.Store, opts doctor.Options) error {
	// The login may ask for a password, so it is bounded by the cloud's own limits.
	if _, target.CloudErr = c.Cloud(ctx); target.CloudErr != nil {
		return ctx.Err()
	}
	project, err := c.Project(ctx, folder)
	if err != nil {
		return err
	}
	bounded, cancel := context.WithTimeout(ctx, opts.CloudTimeout())
	defer cancel()
	observed, err := infra.Observe(bounded, project)
	if target.CloudErr = err; err != nil {
		return ctx.Err()
	}
	target.Cloud, target.Own.Observed = project.Session, observed
	target.Own.Plan = func(ctx context.Context) (changes []*graph.Step, refusals, err error) {
		intent := reconcile.Intent{Until: api.Active, CloudOnly: true}
		plan, err := reconcile.NewPlan(ctx, reconcile.Input{Target: c.Target, Identity: reconcile.IdentityOf(folder, observed), Observed: observed, Intent: intent})
		if plan == nil {
			return nil, nil, err
		}
		return plan.Changes(), err, nil
	}
	return nil
}

// reachAPIs takes the addresses from the cloud, or from the state folder if the cloud cannot be read.
func (c *Cluster) reachAPIs(ctx context.Context, target *doctor.Target, folder *state.Store) {
	switch observed := target.Own.Observed; {
	case observed == nil:
		var kubeconfig, talosconfig []byte
		if kubeconfig, target.KubeErr = folder.Read(state.Kubeconfig); target.KubeErr == nil {
			target.Kube, target.KubeErr = kube.FromKubeconfig(kubeconfig)
		}
		if talosconfig, target.TalosErr = folder.Read(state.Talosconfig); target.TalosErr == nil {
			target.TalosErr = target.UseTalosconfig(ctx, talos.Options{Talosconfig: talosconfig})
		}
	case observed.PublicAddress() == "":
		target.KubeErr = errors.New("the cluster has no server that was launched")
		target.TalosErr = target.KubeErr
	default:
		target.Kube, target.KubeErr = c.Via(cluster.Route{Secrets: folder.Secrets, Public: observed.PublicAddress()}).Kube(ctx)
		target.TalosEndpoints, _ = observed.TalosAccess()
		target.Talos, target.TalosErr = c.Via(cluster.Route{Secrets: folder.Secrets, TalosEndpoints: target.TalosEndpoints, Private: observed.PrivateAddress()}).DialTalos(ctx)
	}
}

// secretsOf returns every secret that this machine knows of the cluster.
func (c *Cluster) secretsOf(folder *state.Store) []string {
	bundle, _ := yaml.Marshal(folder.Secrets) // It was read from YAML.
	file, _ := json.Marshal(c.Spec)
	key, _ := machineconfig.TailscaleKey(c.Spec, c.Options.Getenv)
	secrets := slices.Concat(redact.FindAll(redact.Documents(bundle), redact.Documents(file)), c.Spec.Secrets(), []string{key})
	patches := slices.Clone(c.Spec.Talos.Patches)
	for _, pool := range c.Spec.Pools() {
		patches = append(patches, pool.Patches...)
	}
	for _, patch := range patches {
		secrets = append(secrets, redact.FindAll(redact.Documents(patch.YAML))...)
	}
	return secrets
}

// attachFiles adds the redacted file and the run logs. One that cannot be read is replaced by the reason.
func (c *Cluster) attachFiles(report *doctor.Report) {
	attach := func(path string, text []byte, err error) {
		if err != nil {
			text = []byte("# " + err.Error() + "\n")
		}
		report.Attach(path, text)
	}
	text, err := textfile.Read(c.Spec.File())
	if err == nil {
		text, err = doctor.RedactFile(text)
	}
	attach("cluster.yaml", text, err)
	dir := os.DirFS(c.StateDir)
	logs, _ := fs.Glob(dir, "logs/*.log") // The pattern is valid.
	for _, path := range logs {
		text, err := fs.ReadFile(dir, path)
		attach(path, text, err)
	}
}
