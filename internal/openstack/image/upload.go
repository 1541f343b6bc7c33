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

	"github.com/dustin/go-humanize"
	"github.com/google/uuid"
	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/images"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
)

// What Talos needs for a worker, in GiB and MiB.
const (
	minDisk = 10
	minRAM  = 1024
)

// An interrupted run still removes its image, but must not keep the user waiting.
const cleanupTimeout = 20 * time.Second

// An upload that fails beyond this many bytes is repeated less often.
const costlyRepeat = 256 << 20

type upload struct {
	session *openstack.Session
	source  Source
	task    *progress.Task
	// factory and download are nil for a file.
	factory                 *factory
	download                *download
	key, fileSum, schematic string
}

// Upload returns the image of a source, and first streams it into Glance if it
// is not there. It leaves no image behind that has not been checked. The caller
// runs the task, which may be nil.
func Upload(ctx context.Context, session *openstack.Session, source Source, task *progress.Task) (*Image, error) {
	if err := source.validate(); err != nil {
		return nil, err
	}
	u := &upload{session: session, source: source, task: cmp.Or(task, &progress.Task{})}
	if source.File == "" {
		var err error
		if u.factory, err = newFactory(source.FactoryURL); err != nil {
			return nil, err
		}
		defer u.factory.close()
	}
	return u.run(ctx)
}

func (u *upload) run(ctx context.Context) (image *Image, err error) {
	if u.key, u.fileSum, err = u.source.key(ctx); err != nil {
		return nil, err
	}
	if image, err = u.tidy(ctx, time.Time{}); err != nil {
		return nil, err
	} else if image != nil {
		u.task.Result("already in Glance")
		return image, nil
	}
	if u.factory != nil {
		if u.schematic, err = u.factory.schematic(ctx, u.source.extensions()); err != nil {
			return nil, err
		}
	}
	image, err = u.transfer(ctx)
	if u.factory != nil && u.source.Format == "" && refusesRaw(err) {
		u.task.Warn("Glance refuses the raw image, so the far smaller qcow2 is tried: %s", problem.Cause(err))
		u.source.Format = formatQCOW2
		image, err = u.transfer(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("upload image %s: %w", Name(u.source), err)
	}
	u.task.Result("%s, uploaded", humanize.IBytes(uint64(max(image.SizeBytes, 0))))
	return image, nil
}

// refusesRaw reports whether Glance has no room for a raw disk, or does not list that format.
func refusesRaw(err error) bool {
	failure, ok := errors.AsType[*openstack.Error](err)
	return ok && (failure.Status == http.StatusRequestEntityTooLarge || failure.Status == http.StatusBadRequest && strings.Contains(failure.Message, "'raw'"))
}

// transfer brings the source into Glance. What was downloaded serves every attempt.
func (u *upload) transfer(ctx context.Context) (image *Image, err error) {
	if u.factory != nil {
		if u.download, err = u.newDownload(); err != nil {
			return nil, err
		}
		defer u.download.close()
	}
	err = retry(ctx, func(last error) (err error) {
		if last != nil {
			u.task.Status("starting again: %s", problem.Cause(last))
		}
		image, err = u.attempt(ctx)
		return err
	})
	return image, err
}

// tidy removes what killed uploads of this source left, and returns a finished
// image if there is one. now is the cloud's own time, or zero if that is not known.
func (u *upload) tidy(ctx context.Context, now time.Time, spare ...string) (*Image, error) {
	ours, err := all(ctx, u.session)
	if err != nil {
		return nil, err
	}
	for _, image := range ours {
		mine := u.source.Uploader != "" && image.uploader == u.source.Uploader
		if image.Finished || image.source != u.key || slices.Contains(spare, image.ID) || !mine && now.Sub(image.Created) < abandonedAfter {
			continue
		}
		if err := remove(ctx, u.session, image.ID, false); ctx.Err() != nil {
			return nil, ctx.Err()
		} else if err != nil {
			u.task.Warn("an unfinished upload stays in Glance: %v", err)
		}
	}
	return usable(ours, u.key), nil
}

// attempt uses a new image each time, as Glance accepts data only once.
func (u *upload) attempt(ctx context.Context) (done *Image, err error) {
	stream, err := u.open(ctx)
	if err != nil {
		return nil, err
	}
	defer stream.close()

	id := uuid.NewString()
	defer func() {
		if done != nil && done.ID == id {
			return
		}
		if failure, ok := errors.AsType[transient](err); ok && stream.length > costlyRepeat {
			err = transient{failure.error, highCost}
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		if err := remove(ctx, u.session, id, false); err != nil {
			u.task.Warn("an unfinished upload stays in Glance until the next run: %v", err)
		}
	}()
	if err := u.create(ctx, id, stream.disk); err != nil {
		return nil, err
	}
	if err := stream.send(ctx, id); err != nil {
		return nil, err
	}
	stored, err := u.await(ctx, id, stream.ambiguous)
	if err != nil {
		return nil, err
	}
	checksum, err := stream.verify(stored)
	if err != nil {
		return nil, err
	}
	// A colleague may have been quicker. Nobody can be using ours yet.
	if twin, err := u.tidy(ctx, stored.CreatedAt, id); err != nil || twin != nil {
		return twin, err
	}
	return u.finish(ctx, stored, checksum, max(minDisk, gibibytes(max(stream.length, stream.disk.size))))
}

func (u *upload) create(ctx context.Context, id string, disk *disk) error {
	properties := map[string]string{
		idKey: id, sourceKey: u.key,
		"os_type": "linux", "os_distro": "talos", "os_version": u.source.version(), "architecture": "x86_64",
	}
	if u.source.architecture() == "arm64" {
		properties["architecture"], properties["hw_firmware_type"] = "aarch64", "uefi"
	}
	if slices.Contains(u.source.Extensions, GuestAgent) {
		// Without the device that this adds, the agent's service waits for ever.
		properties["hw_qemu_guest_agent"] = "yes"
	}
	for key, value := range map[string]string{uploaderKey: u.source.Uploader, schematicKey: u.schematic, extensionsKey: strings.Join(u.source.extensions(), " ")} {
		if value != "" {
			properties[key] = value
		}
	}
	options := images.CreateOpts{
		ID: id, Name: Name(u.source), Tags: []string{tag}, Visibility: new(images.ImageVisibilityPrivate),
		DiskFormat: disk.format, ContainerFormat: "bare", MinDisk: minDisk, MinRAM: minRAM, Properties: properties,
	}
	// The ID is ours, so a repeat cannot make a second image: it gets a 409.
	return retry(ctx, func(last error) error {
		err := images.Create(ctx, u.session.Image, options).Err
		switch {
		case last != nil && openstack.IsConflict(err):
			return nil
		case openstack.IsAmbiguous(err):
			if images.Get(ctx, u.session.Image, id).Err == nil {
				return nil
			}
			return transient{err, lowCost}
		}
		return explainRefusal(err)
	})
}

// explainRefusal adds the way out where a cloud takes no uploads.
func explainRefusal(err error) error {
	failure, ok := errors.AsType[*openstack.Error](err)
	if !ok {
		return err
	}
	explained := *failure
	switch failure.Status {
	case http.StatusForbidden, http.StatusMethodNotAllowed, http.StatusGone:
		explained.Next = "Glance takes no upload from this login. If `openstack image import info` lists a method, add Talos by that; " +
			"else have the cloud's operator add it. Then name that image in talos.image."
	case http.StatusRequestEntityTooLarge:
		explained.Next = "Glance has no room for the image. " +
			"Free some with `talosctl openstack image prune`, or have the cloud's operator raise the limit. A qcow2 image needs far less than a raw one."
	}
	return &explained
}

func (u *upload) await(ctx context.Context, id string, ambiguous error) (image *images.Image, err error) {
	u.task.Status("waiting for Glance to store it")
	err = wait.For(ctx, "Glance to store the image", 30*time.Minute, func(ctx context.Context) (string, error) {
		image, err = images.Get(ctx, u.session.Image, id).Extract()
		if openstack.IsNotFound(err) {
			return "", transient{errors.New("the image was deleted during its upload"), highCost}
		} else if err != nil {
			return "", err
		}
		switch image.Status {
		case images.ImageStatusActive:
			return "", nil
		case images.ImageStatusSaving, images.ImageStatusImporting, "uploading":
			return string(image.Status), nil
		}
		return "", transient{problem.New("the data was not kept: %w", cmp.Or(ambiguous, fmt.Errorf("the image is %s", image.Status))).
			Next("Run the command again. If this stays, ask the cloud's operator about Glance's storage."), lowCost}
	})
	return image, err
}

func (u *upload) finish(ctx context.Context, stored *images.Image, checksum string, disk int) (*Image, error) {
	changes := images.UpdateOpts{images.UpdateImageProperty{Op: images.AddOp, Name: checkedKey, Value: checksum}}
	if disk > stored.MinDiskGigabytes {
		changes = append(changes, images.ReplaceImageMinDisk{NewMinDisk: disk})
	}
	var image *images.Image
	err := retry(ctx, func(error) (err error) {
		image, err = images.Update(ctx, u.session.Image, stored.ID, changes).Extract()
		if !openstack.IsAmbiguous(err) {
			return err
		}
		image, _ = images.Get(ctx, u.session.Image, stored.ID).Extract()
		if image != nil && property(image, checkedKey) == checksum {
			return nil
		}
		return transient{err, lowCost}
	})
	if err != nil {
		return nil, err
	}
	return describe(image), nil
}
