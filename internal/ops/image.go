package ops

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/image"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// UploadOptions adjust UploadImages.
type UploadOptions struct {
	// Talos describes one image. Its ImageFormat also applies to the file's images.
	Talos spec.Talos
	// Described says that Talos alone counts, so that a cluster file only names the cloud.
	Described bool
}

// UploadImages puts into Glance the Talos images that it lacks. All are checked before the first is uploaded.
func (c *Cluster) UploadImages(ctx context.Context, opts UploadOptions) ([]*image.Image, error) {
	sources, err := imageSources(c.Spec, opts)
	if err != nil {
		return nil, err
	}
	session, err := c.Session(ctx)
	if err != nil {
		return nil, err
	}
	if err := checkImages(ctx, session, sources); err != nil {
		return nil, err
	}
	images := make([]*image.Image, len(sources))
	for i, source := range sources {
		task := c.Report.Task("", "image "+image.Name(source))
		err := task.Run(func() (err error) {
			images[i], err = image.Upload(ctx, session, source, task)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return images, nil
}

// imageSources returns the images that the options describe, or else those that the file needs. file may be nil.
func imageSources(file *spec.Cluster, opts UploadOptions) ([]image.Source, error) {
	talos, extensions := opts.Talos, [][]string{opts.Talos.Extensions}
	fromFile := file != nil && !opts.Described
	switch {
	case fromFile && file.Talos.Image != "":
		return nil, problem.Usage("%s uses the image %q, which is in Glance already", file.File(), file.Talos.Image).
			Next("To upload another, describe it with --talos-version.")
	case fromFile:
		talos, extensions = file.Talos, nil
		if talos.ImageFile != "" {
			talos.ImageFile = file.Resolve(talos.ImageFile)
		}
		for _, pool := range file.Pools() {
			extensions = append(extensions, file.Extensions(pool))
		}
	case talos.ImageFile != "" && talos.Version == "":
		return nil, problem.Usage("--image-file needs --talos-version").Next("Name the Talos release that the file holds.")
	case talos.ImageFile != "" && len(talos.Extensions) > 0:
		return nil, problem.Usage("--extension cannot add to the image in --image-file").Next("Leave out one of the two.")
	}
	if opts.Talos.ImageFormat != "" && talos.ImageFile != "" {
		return nil, problem.Usage("--format cannot convert the image in %s", talos.ImageFile).
			Next("Leave the flag out. A file is uploaded in the format that it has.")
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
			Extensions: set, Format: cmp.Or(opts.Talos.ImageFormat, talos.ImageFormat), File: talos.ImageFile, Uploader: uploader,
		}
		if !slices.ContainsFunc(sources, func(other image.Source) bool { return image.Name(other) == image.Name(source) }) {
			sources = append(sources, source)
		}
	}
	return sources, nil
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

// ListImages returns the project's name, and the images that we uploaded to it.
func (c *Cluster) ListImages(ctx context.Context) (project string, images []image.Usage, err error) {
	session, err := c.Session(ctx)
	if err != nil {
		return "", nil, err
	}
	images, err = image.List(ctx, session, time.Now())
	return session.ProjectName, images, err
}

// PruneImages deletes those of the images that are still unused, and returns them even with an error.
func (c *Cluster) PruneImages(ctx context.Context, unused []image.Usage) ([]image.Usage, error) {
	session, err := c.Session(ctx)
	if err != nil {
		return nil, err
	}
	deleted, err := image.Prune(ctx, session, unused, time.Now())
	if kept := len(unused) - len(deleted); err == nil && kept > 0 {
		c.Report.Warn("%d of them turned out to be in use, and stayed", kept)
	}
	return deleted, err
}
