package cli

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/image"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

type imageOptions struct {
	// talos holds the flags that describe an image, and fromFlags whether any was given.
	talos     spec.Talos
	fromFlags bool
	dryRun    bool
}

func newImageCommand(a *app) *cobra.Command {
	var opts imageOptions
	upload := &cobra.Command{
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
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			opts.fromFlags = slices.ContainsFunc([]string{"talos-version", "arch", "extension", "image-file"}, cmd.Flags().Changed)
			return runImageUpload(cmd, a, opts)
		},
	}
	upload.Flags().StringVar(&opts.talos.Version, "talos-version", "", "the Talos release (default "+catalog.DefaultTalos+")")
	upload.Flags().StringVar(&opts.talos.Architecture, "arch", "amd64", "amd64 or arm64")
	upload.Flags().StringSliceVar(&opts.talos.Extensions, "extension", nil, "an official system extension; may be repeated")
	upload.Flags().StringVar(&opts.talos.ImageFile, "image-file", "", "a local disk image to upload in place of the Image Factory's")
	upload.Flags().StringVar(&opts.talos.ImageFormat, "format", "", "raw, or qcow2 for a slow line (default: talos.imageFormat, else raw if Glance takes it)")
	a.addTimeoutFlag(upload, 0)

	list := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the images that were uploaded, and what uses them",
		Example: a.examples("image list", "image list -o wide"),
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return runImageList(cmd, a) },
	}
	prune := &cobra.Command{
		Use:   "prune",
		Short: "Delete the uploaded images that nothing uses",
		Long: `Deletes the images that openstack-talos uploaded to this project, and from which
no server or volume of the project was made. It keeps images that are protected
or shared, and uploads that began within the last day and have not ended.`,
		Example: a.examples("# See what would go", "image prune --dry-run", "# Delete it without a question", "image prune --yes"),
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return runImagePrune(cmd, a, opts) },
	}
	prune.Flags().BoolVar(&opts.dryRun, "dry-run", false, "only show what would be deleted")
	a.addYesFlag(prune)

	cmd := &cobra.Command{Use: "image", Short: "Manage Talos images in Glance"}
	for _, sub := range []*cobra.Command{upload, list, prune} {
		a.addFilenameFlag(sub)
		a.addCloudFlag(sub)
		a.addOutputFlag(sub)
		cmd.AddCommand(sub)
	}
	return cmd
}

// imageCluster loads the cluster file. Without one, it gives an empty cluster.
func imageCluster(cmd *cobra.Command, a *app) (*spec.Cluster, error) {
	if _, err := os.Stat(a.filename); errors.Is(err, fs.ErrNotExist) && !cmd.Flags().Changed("filename") {
		return &spec.Cluster{}, nil
	}
	return a.selector(cmd.Context()).Load()
}

func imageSources(cluster *spec.Cluster, opts imageOptions) ([]image.Source, error) {
	talos, extensions := opts.talos, [][]string{opts.talos.Extensions}
	switch {
	case !opts.fromFlags && cluster.Talos.Image != "":
		return nil, problem.Usage("%s uses the image %q, which is in Glance already", cluster.File(), cluster.Talos.Image).
			Next("To upload another, describe it with --talos-version.")
	case !opts.fromFlags && cluster.Name != "":
		talos, extensions = cluster.Talos, nil
		if talos.ImageFile != "" {
			talos.ImageFile = cluster.Resolve(talos.ImageFile)
		}
		for _, pool := range cluster.Pools() {
			extensions = append(extensions, cluster.Extensions(pool))
		}
	case talos.ImageFile != "" && talos.Version == "":
		return nil, problem.Usage("--image-file needs --talos-version").Next("Name the Talos release that the file holds.")
	case talos.ImageFile != "" && len(talos.Extensions) > 0:
		return nil, problem.Usage("--extension cannot add to the image in --image-file").Next("Leave out one of the two.")
	}
	if opts.talos.ImageFormat != "" && talos.ImageFile != "" {
		return nil, problem.Usage("--format cannot convert the image in %s", talos.ImageFile).Next("Leave the flag out. A file is uploaded in the format that it has.")
	}
	version, err := catalog.NormalizeTalos(cmp.Or(talos.Version, catalog.DefaultTalos))
	if err != nil {
		return nil, problem.Usage("--talos-version: %w", err)
	}
	// The next run of this user on this machine clears what a killed one left.
	host, _ := os.Hostname()
	home, _ := os.UserHomeDir()
	uploader := fmt.Sprintf("user-%.6x", sha256.Sum256([]byte(host+"\n"+home)))
	var sources []image.Source
	for _, set := range extensions {
		source := image.Source{
			FactoryURL: image.FactoryURL(os.Getenv), Version: version, Architecture: talos.Architecture,
			Extensions: set, Format: cmp.Or(opts.talos.ImageFormat, talos.ImageFormat), File: talos.ImageFile, Uploader: uploader,
		}
		if !slices.ContainsFunc(sources, func(other image.Source) bool { return image.Name(other) == image.Name(source) }) {
			sources = append(sources, source)
		}
	}
	return sources, nil
}

func runImageUpload(cmd *cobra.Command, a *app, opts imageOptions) error {
	ctx := cmd.Context()
	cluster, err := imageCluster(cmd, a)
	if err != nil {
		return err
	}
	sources, err := imageSources(cluster, opts)
	if err != nil {
		return err
	}
	session, err := a.connect(ctx, cluster.Cloud, cluster.Region)
	if err != nil {
		return err
	}
	if err := checkImages(ctx, session, sources); err != nil {
		return err
	}
	images := make([]*image.Image, len(sources))
	for i, source := range sources {
		task := a.progress().Task("", "image "+image.Name(source))
		if err := task.Run(func() (err error) {
			images[i], err = image.Upload(ctx, session, source, task)
			return err
		}); err != nil {
			return err
		}
	}
	return a.print(map[string]any{"images": images}, func(w io.Writer, _ bool) {
		fmt.Fprintln(w, "NAME\tID")
		for _, each := range images {
			fmt.Fprintf(w, "%s\t%s\n", each.Name, each.ID)
		}
	})
}

// checkImages asks the factory only about images that Glance lacks.
func checkImages(ctx context.Context, session *openstack.Session, sources []image.Source) error {
	for _, source := range sources {
		found, err := image.Find(ctx, session, source)
		if err == nil && found == nil {
			err = image.Check(ctx, source)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func listImages(cmd *cobra.Command, a *app) (*openstack.Session, []image.Usage, error) {
	cluster, err := imageCluster(cmd, a)
	if err != nil {
		return nil, nil, err
	}
	session, err := a.connect(cmd.Context(), cluster.Cloud, cluster.Region)
	if err != nil {
		return nil, nil, err
	}
	images, err := image.List(cmd.Context(), session, time.Now())
	return session, images, err
}

func runImageList(cmd *cobra.Command, a *app) error {
	session, images, err := listImages(cmd, a)
	if err != nil {
		return err
	}
	if len(images) == 0 {
		a.progress().Notice("No image has been uploaded to project %s. Try: %s", session.ProjectName, a.command("image upload"))
	}
	return printImages(a, images)
}

func runImagePrune(cmd *cobra.Command, a *app, opts imageOptions) error {
	session, images, err := listImages(cmd, a)
	if err != nil {
		return err
	}
	unused := slices.DeleteFunc(images, func(each image.Usage) bool { return each.Keep != "" })
	if len(unused) == 0 {
		a.progress().Notice("Project %s has no image to prune.", session.ProjectName)
	}
	if len(unused) == 0 || opts.dryRun {
		return printImages(a, unused)
	}
	for _, each := range unused {
		a.progress().Notice("unused: %s (%s, %s)", each.Name, each.ID, imageSize(each))
	}
	if err := a.confirm(cmd.Context(), fmt.Sprintf("Delete the unused images above from project %s?", session.ProjectName)); err != nil {
		return err
	}
	deleted, err := image.Prune(cmd.Context(), session, unused, time.Now())
	if kept := len(unused) - len(deleted); err == nil && kept > 0 {
		a.progress().Warn("%d of them turned out to be in use, and stayed", kept)
	}
	return errors.Join(err, a.print(map[string]any{"deleted": append([]image.Usage{}, deleted...)}, func(w io.Writer, _ bool) {
		for _, each := range deleted {
			fmt.Fprintf(w, "deleted %s (%s)\n", each.Name, each.ID)
		}
	}))
}

func printImages(a *app, images []image.Usage) error {
	return a.print(map[string]any{"images": images}, func(w io.Writer, wide bool) {
		row := func(cells ...string) {
			if !wide {
				cells = cells[:7]
			}
			fmt.Fprintln(w, strings.Join(cells, "\t"))
		}
		for i, each := range images {
			if i == 0 {
				row("NAME", "STATE", "SERVERS", "VOLUMES", "SIZE", "CREATED", "ID", "EXTENSIONS", "SCHEMATIC")
			}
			state := cmp.Or(each.Keep, "unused")
			switch {
			case !each.Finished:
				state = cmp.Or(each.Keep, "abandoned")
			case each.Status != "active":
				state = each.Status
			}
			row(each.Name, state, fmt.Sprint(len(each.Servers)), fmt.Sprint(len(each.Volumes)), imageSize(each), each.Created.Format(time.DateOnly), each.ID,
				cmp.Or(strings.Join(each.Extensions, ","), "-"), cmp.Or(each.Schematic, "-"))
		}
	})
}

func imageSize(each image.Usage) string { return humanize.IBytes(uint64(max(each.SizeBytes, 0))) }
