// Package image owns Talos images in Glance: finding them, streaming them in
// from an Image Factory or a file, and clearing them away.
package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/images"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
)

// ServerKey is the metadata key under which a server names its image. Nova does
// not tell that of a server which boots from a volume.
const ServerKey = "openstack-talos.image"

// The marks are a stored format: every later release must read them.
const (
	tag = "openstack-talos"
	// A snapshot of a node inherits all the properties of its image. Only the
	// original has its own ID among them.
	idKey         = "openstack-talos.id"
	sourceKey     = "openstack-talos.source"
	uploaderKey   = "openstack-talos.uploader"
	schematicKey  = "openstack-talos.schematic"
	extensionsKey = "openstack-talos.extensions"
	// Glance activates whatever arrived. This is added once that is known to be whole.
	checkedKey = "openstack-talos.checked"
)

// No upload takes this long, so whoever began it is gone.
const abandonedAfter = 24 * time.Hour

// Image is an image in Glance.
type Image struct {
	ID     string `json:"id"`
	Name   string `json:"name"`
	Status string `json:"status"`
	// MinDisk is in GiB, and no less than the disk itself where Glance knows its size. MinRAM is in MiB.
	MinDisk int `json:"minDisk"`
	MinRAM  int `json:"minRAM"`
	// These three are empty if the image does not tell. Architecture is amd64 or arm64.
	TalosVersion string    `json:"talosVersion,omitempty"`
	Architecture string    `json:"architecture,omitempty"`
	Schematic    string    `json:"schematic,omitempty"`
	Extensions   []string  `json:"extensions,omitempty"`
	SizeBytes    int64     `json:"sizeBytes"`
	Created      time.Time `json:"created"`
	// Finished is true of an image that we uploaded and checked.
	Finished bool `json:"finished"`

	source, uploader  string
	protected, shared bool
}

func property(image *images.Image, key string) string {
	value, _ := image.Properties[key].(string)
	return value
}

func isOurs(session *openstack.Session, image *images.Image) bool {
	return image.Owner == session.ProjectID && property(image, idKey) == image.ID && property(image, sourceKey) != ""
}

// isDeleted is for administrators, who go on seeing a deleted image.
func isDeleted(image *images.Image) bool {
	return image.Status == images.ImageStatusDeleted || image.Status == images.ImageStatusPendingDelete
}

func describe(from *images.Image) *Image {
	architecture := cmp.Or(property(from, "hw_architecture"), property(from, "architecture"))
	image := &Image{
		ID: from.ID, Name: from.Name, Status: string(from.Status), SizeBytes: from.SizeBytes, Created: from.CreatedAt,
		MinDisk: max(from.MinDiskGigabytes, gibibytes(max(from.SizeBytes, from.VirtualSize))), MinRAM: from.MinRAMMegabytes,
		Architecture: cmp.Or(map[string]string{"x86_64": "amd64", "aarch64": "arm64"}[architecture], architecture),
		Schematic:    property(from, schematicKey),
		Extensions:   strings.Fields(property(from, extensionsKey)),
		Finished:     property(from, checkedKey) != "" && property(from, idKey) == from.ID,
		source:       property(from, sourceKey), uploader: property(from, uploaderKey),
		protected: from.Protected, shared: from.Visibility != images.ImageVisibilityPrivate,
	}
	if version := property(from, "os_version"); version != "" && strings.EqualFold(property(from, "os_distro"), "talos") {
		image.TalosVersion = "v" + strings.TrimPrefix(version, "v")
	}
	return image
}

func gibibytes(bytes int64) int { return int((bytes + 1<<30 - 1) >> 30) }

func list(ctx context.Context, session *openstack.Session, filter images.ListOpts) ([]images.Image, error) {
	if err := session.Require(openstack.Image); err != nil {
		return nil, err
	}
	filter.Limit = 500 // Glance's own page is 25.
	found, err := openstack.List(ctx, images.List(session.Image, filter), images.ExtractImages)
	if err != nil {
		return nil, fmt.Errorf("list the images: %w", err)
	}
	return found, nil
}

// all returns the images that we uploaded to this project, the oldest first.
func all(ctx context.Context, session *openstack.Session) (ours []Image, err error) {
	found, err := list(ctx, session, images.ListOpts{Owner: session.ProjectID, Tags: []string{tag}})
	for _, image := range found {
		if isOurs(session, &image) {
			ours = append(ours, *describe(&image))
		}
	}
	slices.SortFunc(ours, func(a, b Image) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID)) })
	return ours, err
}

// Find returns the project's finished image of a source, or nil. It only reads Glance.
func Find(ctx context.Context, session *openstack.Session, source Source) (*Image, error) {
	key, _, err := source.key(ctx)
	if err != nil {
		return nil, err
	}
	ours, err := all(ctx, session)
	return usable(ours, key), err
}

func usable(ours []Image, key string) *Image {
	return pick.First(ours, func(image Image) bool {
		return image.source == key && image.Finished && image.Status == string(images.ImageStatusActive)
	})
}

// Lookup returns an image that the user chose by name or ID.
func Lookup(ctx context.Context, session *openstack.Session, nameOrID string) (*Image, error) {
	matches, err := candidates(ctx, session, nameOrID)
	if err != nil {
		return nil, err
	}
	if len(matches) > 1 {
		var each []string
		for _, image := range matches {
			each = append(each, fmt.Sprintf("%s (%s, %s, made %s)", image.ID, image.Status, image.Visibility, image.CreatedAt.Format(time.DateOnly)))
		}
		return nil, problem.New("%d images are named %q", len(matches), nameOrID).Next("Give the ID of one: %s.", problem.List(each))
	}
	image := describe(&matches[0])
	if matches[0].Status != images.ImageStatusActive {
		return nil, problem.New("image %q is %s, not active", nameOrID, image.Status).Next("Wait for its upload to end, or choose another image.")
	}
	return image, nil
}

func candidates(ctx context.Context, session *openstack.Session, nameOrID string) ([]images.Image, error) {
	if err := session.Require(openstack.Image); err != nil {
		return nil, err
	}
	if id, err := uuid.Parse(nameOrID); err == nil {
		// Lists leave out hidden and community images.
		if image, err := images.Get(ctx, session.Image, id.String()).Extract(); err == nil {
			return []images.Image{*image}, nil
		} else if !openstack.IsNotFound(err) {
			return nil, fmt.Errorf("read image %s: %w", id, err)
		}
	}
	var names []string
	// Glance takes a name that starts with "in:" for an operator, and misses or refuses it.
	for _, filter := range []string{nameOrID, ""} {
		found, err := list(ctx, session, images.ListOpts{Name: filter})
		if err != nil && (filter == "" || openstack.Status(err) != http.StatusBadRequest) {
			return nil, err
		}
		for _, image := range found {
			if image.Name != "" {
				names = append(names, image.Name)
			}
		}
		found = slices.DeleteFunc(found, func(image images.Image) bool { return image.Name != nameOrID })
		if len(found) > 0 {
			return found, nil
		}
	}
	return nil, problem.New("this project sees no image %q", nameOrID).Next("%s", problem.Suggest(nameOrID, names))
}

// Unfinished returns what the interrupted uploads of one uploader left behind.
func Unfinished(ctx context.Context, session *openstack.Session, uploader string) ([]Image, error) {
	ours, err := all(ctx, session)
	return slices.DeleteFunc(ours, func(image Image) bool { return image.Finished || uploader == "" || image.uploader != uploader }), err
}

// Delete removes an image that we uploaded, and refuses any other. One that is gone is no error.
func Delete(ctx context.Context, session *openstack.Session, id string) error {
	return remove(ctx, session, id, true)
}

func remove(ctx context.Context, session *openstack.Session, id string, evenFinished bool) error {
	err := wait.For(ctx, "the image to go", 5*time.Minute, func(ctx context.Context) (string, error) {
		image, err := images.Get(ctx, session.Image, id).Extract()
		switch {
		case openstack.IsNotFound(err):
			return "", nil
		case err != nil:
			return "", err
		case !isOurs(session, image):
			return "", errors.New("openstack-talos did not upload it to this project")
		case describe(image).Finished && !evenFinished, isDeleted(image):
			return "", nil
		}
		if err := images.Delete(ctx, session.Image, id).ExtractErr(); err != nil && !openstack.IsNotFound(err) {
			return "", err
		}
		return string(image.Status), nil
	})
	if err != nil {
		return fmt.Errorf("delete image %s: %w", id, err)
	}
	return nil
}
