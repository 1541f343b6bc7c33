package reconcile

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/controller"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
)

// templatedPools are those of which the controller may build a node, as far as the run covers them.
func (b *basis) templatedPools() []*infra.Pool {
	names := b.templatePools()
	return xslices.Filter(b.resolved.Desired.Pools, func(pool *infra.Pool) bool { return slices.Contains(names, pool.Name) })
}

// finalKubernetes is the version that the run ends with, for the controller and its workers.
func (b *basis) finalKubernetes() string {
	if b.running() {
		return b.decision.WorkerKubernetes()
	}
	return b.resolved.Desired.Versions.Kubernetes
}

// templates returns, by pool, what the controller builds workers from once the run is over. It makes no call.
func (p *pass) templates(installed controller.Installed) (map[string]*controllerconfig.Template, error) {
	all := map[string]*controllerconfig.Template{}
	for _, pool := range p.templatedPools() {
		template, err := p.template(pool, installed.Template(pool.Name))
		if err != nil {
			return nil, err
		}
		all[pool.Name] = template
	}
	return all, nil
}

// template takes the pool's former one, which may be nil.
func (p *pass) template(pool *infra.Pool, former *controllerconfig.Template) (*controllerconfig.Template, error) {
	subject := roll.Subject{Pool: pool.NodePool, Talos: p.resolved.Desired.Versions.Talos}
	// A run that was given no auth key for Tailscale keeps the last one.
	if _, missing := p.tailscaleKey(); missing != nil && former != nil {
		subject.Running, _ = former.Config.Load()
	}
	in, err := p.configInput(subject, p.layout.Addresses())
	if err != nil {
		return nil, err
	}
	in.KubernetesVersion = p.finalKubernetes()
	template := &controllerconfig.Template{
		Flavor: pool.Flavor, Zones: pool.Zones, Labels: pool.Labels, Taints: pool.Taints,
		Architecture: p.file.Talos.Architecture, CNI: p.file.CNI.Name, Server: p.layout.Template(pool),
	}
	template.Server.Kubernetes = in.KubernetesVersion
	// Glance tells an image's needs only after the run that uploads it, and the next plan must be empty.
	if former != nil && former.Server.ImageID == template.Server.ImageID {
		template.Server.LeastDiskGiB, template.Server.LeastRAM = former.Server.LeastDiskGiB, former.Server.LeastRAM
	}
	template.Config, err = machineconfig.NewTemplate(in, pool.NodePool)
	if err != nil {
		return nil, err
	}
	template.Hash = templateHash(p.Secrets.Cluster.Secret, template, pool.Settings, in.TailscaleKey)
	return template, nil
}

// templateImages returns the IDs of the templates' images, sorted. That of one which is yet to be uploaded is "".
func (p *pass) templateImages() []string {
	return pick.Distinct(xslices.Map(p.templatedPools(), func(pool *infra.Pool) string { return pool.Image.ID }))
}

func (p *pass) templateImagesRecorded() bool {
	return slices.Equal(p.templateImages(), p.Observed.TemplateImages())
}

func (p *pass) recordTemplateImages(ctx context.Context) error {
	if p.templateImagesRecorded() {
		return nil
	}
	return p.layout.RecordTemplateImages(ctx, p.templateImages())
}

// templateHash covers what a scaled node cannot change: its server's settings, its versions and its config. It leaves
// out the cloud's IDs, which may change under nodes that stay right, and the auth key, which a node needs only to join.
func templateHash(key string, template *controllerconfig.Template, settings map[string]string, authKey string) string {
	config := bytes.ReplaceAll(template.Config.Text, []byte(authKey), nil)
	// Strings always encode, and maps come out sorted.
	text, _ := json.Marshal([]any{"template", settings, template.Server.Talos, template.Server.Kubernetes, config})
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write(text)
	return hex.EncodeToString(mac.Sum(nil)[:8])
}
