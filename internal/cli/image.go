package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/internal/openstack/image"
	"github.com/openstack-talos/openstack-talos/internal/ops"
)

func newImageCommand(a *app) *cobra.Command {
	const imageFlags = filenameFlag | cloudFlag | outputFlag
	var opts ops.UploadOptions
	var dryRun bool
	upload := a.newCommand(commandSpec{
		Use:   "upload",
		Short: "Put a Talos image into Glance",
		Long: `Streams a Talos image from the Image Factory, or from a local file, into Glance,
unless the project has it already.

Without flags, this uploads every image that the cluster file needs. With any of
--talos-version, --arch, --extension and --image-file, the flags alone describe
the image, and a cluster file only says which cloud to use.`,
		Example: a.examples(
			"# Upload what cluster.yaml needs", "image upload",
			"# Upload one image, with no cluster file", "image upload --talos-version "+catalog.DefaultTalos+" --extension siderolabs/qemu-guest-agent",
			"# Without the Image Factory", "image upload --talos-version "+catalog.DefaultTalos+" --image-file openstack-amd64.raw.xz"),
		Flags:   imageFlags,
		Timeout: noTimeout,
		Open:    ops.Selector.FileIfAny,
		OnCluster: func(ctx context.Context, c *ops.Cluster) error {
			opts.Described = slices.ContainsFunc([]string{"talos-version", "arch", "extension", "image-file"}, a.flags.Changed)
			images, err := c.UploadImages(ctx, opts)
			if err != nil {
				return err
			}
			return a.print(map[string]any{"images": images}, func(w *page) {
				w.println("NAME\tID")
				for _, each := range images {
					w.printf("%s\t%s\n", each.Name, each.ID)
				}
			})
		},
	})
	flags := upload.Flags()
	flags.StringVar(&opts.Talos.Version, "talos-version", "", "the Talos release (default "+catalog.DefaultTalos+")")
	flags.StringVar(&opts.Talos.Architecture, "arch", "amd64", "amd64 or arm64")
	flags.StringSliceVar(&opts.Talos.Extensions, "extension", nil, "an official system extension; may be repeated")
	flags.StringVar(&opts.Talos.ImageFile, "image-file", "", "a local disk image to upload in place of the Image Factory's")
	flags.StringVar(&opts.Talos.ImageFormat, "format", "", "raw, or qcow2 for a slow line (default: talos.imageFormat, else raw if Glance takes it)")

	list := a.newCommand(commandSpec{
		Use:       "list",
		Short:     "List the images that were uploaded, and what uses them",
		Example:   a.examples("image list", "image list -o wide"),
		Flags:     imageFlags,
		Open:      ops.Selector.FileIfAny,
		OnCluster: a.runImageList,
	})
	list.Aliases = []string{"ls"}

	prune := a.newCommand(commandSpec{
		Use:   "prune",
		Short: "Delete the uploaded images that nothing uses",
		Long: `Deletes the images that openstack-talos uploaded to this project, and from which
no server or volume of the project was made. It keeps images that are protected
or shared, and uploads that began within the last day and have not ended.`,
		Example:   a.examples("# See what would go", "image prune --dry-run", "# Delete it without a question", "image prune --yes"),
		Flags:     imageFlags | yesFlag,
		Open:      ops.Selector.FileIfAny,
		OnCluster: func(ctx context.Context, c *ops.Cluster) error { return runImagePrune(ctx, a, c, dryRun) },
	})
	prune.Flags().BoolVar(&dryRun, "dry-run", false, "only show what would be deleted")

	return newGroup(&cobra.Command{Use: "image", Short: "Manage Talos images in Glance"}, upload, list, prune)
}

func (a *app) runImageList(ctx context.Context, c *ops.Cluster) error {
	project, images, err := c.ListImages(ctx)
	if err != nil {
		return err
	}
	if len(images) == 0 {
		a.report.Notice("No image has been uploaded to project %s. Try: %s", project, a.command("image upload"))
	}
	return printImages(a, images)
}

func runImagePrune(ctx context.Context, a *app, c *ops.Cluster, dryRun bool) error {
	project, images, err := c.ListImages(ctx)
	if err != nil {
		return err
	}
	unused := slices.DeleteFunc(images, func(each image.Usage) bool { return each.Keep != "" })
	if len(unused) == 0 {
		a.report.Notice("Project %s has no image to prune.", project)
	}
	if len(unused) == 0 || dryRun {
		return printImages(a, unused)
	}
	for _, each := range unused {
		a.report.Notice("unused: %s (%s, %s)", each.Name, each.ID, imageSize(each))
	}
	if err := a.confirm(ctx, fmt.Sprintf("Delete the unused images above from project %s?", project)); err != nil {
		return err
	}
	deleted, err := c.PruneImages(ctx, unused)
	return errors.Join(err, a.print(map[string]any{"deleted": append([]image.Usage{}, deleted...)}, func(w *page) {
		for _, each := range deleted {
			w.printf("deleted %s (%s)\n", each.Name, each.ID)
		}
	}))
}

func printImages(a *app, images []image.Usage) error {
	return a.print(map[string]any{"images": images}, func(w *page) {
		if len(images) == 0 {
			return
		}
		row := w.table("NAME\tSTATE\tSERVERS\tVOLUMES\tSIZE\tCREATED\tID", "EXTENSIONS\tSCHEMATIC", "-")
		for _, each := range images {
			state := cmp.Or(each.Keep, "unused")
			switch {
			case !each.Finished:
				state = cmp.Or(each.Keep, "abandoned")
			case each.Status != "active":
				state = each.Status
			}
			row(each.Name, state, fmt.Sprint(len(each.Servers)), fmt.Sprint(len(each.Volumes)), imageSize(each), each.Created.Format(time.DateOnly), each.ID,
				strings.Join(each.Extensions, ","), each.Schematic)
		}
	})
}

func imageSize(each image.Usage) string { return humanize.IBytes(uint64(max(each.SizeBytes, 0))) }
