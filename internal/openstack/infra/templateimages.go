package infra

import (
	"context"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
)

// TemplateImages returns the IDs of the images that are on record as those of the controller's templates, sorted.
func (s *Observed) TemplateImages() []string { return pick.Distinct(s.tags().values(owner.ImageTag)) }

// RecordTemplateImages keeps these images from being pruned while no server uses them, and frees all others.
func (l *Layout) RecordTemplateImages(ctx context.Context, ids []string) error {
	return l.retagStateGroup(ctx, xslices.Map(ids, func(id string) string { return owner.ImageTag + id }), owner.ImageTag)
}
