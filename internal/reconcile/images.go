package reconcile

import (
	"cmp"
	"context"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/openstack/image"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// images uploads the Talos images that Glance lacks.
type images struct{}

func (images) Steps(p *pass) error {
	for _, upload := range p.resolved.Uploads {
		detail := "from " + cmp.Or(p.file.Talos.ImageFile, "the Image Factory")
		p.graph.Add(graph.Step{
			ID: upload.Image.Step, Action: graph.Create, Resource: api.ResourceImage, Name: image.Name(upload.Source), Detail: detail,
			Run: func(ctx context.Context, task *progress.Task) error {
				source := upload.Source
				source.Uploader = p.Observed.Owner.ClusterID
				stored, err := image.Upload(ctx, p.Observed.Session, source, task)
				if err == nil {
					upload.Image.ID = stored.ID
				}
				return err
			},
		})
	}
	return nil
}
