package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/client"
	"google.golang.org/grpc/codes"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/talos"
)

const (
	// longestUpload is all that a fresh boot has room for, so a longer one is not worth repeating.
	longestUpload = time.Hour
	mostUploads   = 3
)

var errNotRecovered = errors.New("could not recover etcd")

// Recovery is a start of etcd from a snapshot.
type Recovery struct {
	ControlPlanes []talos.NodeRef
	// Snapshot returns the file from its start, and Size is its length.
	Snapshot func() io.Reader
	Size     int64
	// Chosen is the server that an earlier run gave the whole file to, or "".
	Chosen string
	// RecordChosen notes that in the cloud.
	RecordChosen func(ctx context.Context, serverID string) error
}

// Run recovers etcd on the first control plane, unless an earlier run chose another, and waits until it runs.
func (r Recovery) Run(ctx context.Context, task *progress.Task, talosClient *talos.Client) error {
	index := slices.IndexFunc(r.ControlPlanes, func(ref talos.NodeRef) bool { return ref.ServerID == r.Chosen })
	target := r.ControlPlanes[max(index, 0)]
	started, err := findStarted(ctx, task, talosClient, r.ControlPlanes)
	switch {
	case err != nil:
		return err
	case started != nil && r.Chosen == "":
		return problem.New("%s has etcd data that this restore did not put there", started.Name).
			Next("Delete the control planes' servers, and run the restore again.")
	case started != nil:
		target = *started
		err = awaitEtcd(ctx, task, talosClient.Node(target.Address), target, true)
	default:
		// A node may be reading the file at this moment, and a second upload would cut it short under it.
		err = r.attempt(ctx, task, talosClient.Node(target.Address), target, index < 0)
		if errors.Is(err, errNotRecovered) {
			// Talos deletes the file when it notices a killed upload, which may be after the next one.
			err = r.attempt(ctx, task, talosClient.Node(target.Address), target, true)
		}
	}
	if errors.Is(err, errNotRecovered) {
		return problem.New("%w", err).Next("Fix the cause, or choose another snapshot. If this one fails again, delete the control planes' servers first.")
	} else if err == nil {
		task.Result("recovered on %s", target.Name)
	}
	return err
}

func (r Recovery) attempt(ctx context.Context, task *progress.Task, node talos.Node, ref talos.NodeRef, upload bool) error {
	if upload {
		task.Status("sending the snapshot to %s", ref.Name)
		send := func() error { return node.UploadSnapshot(ctx, io.TeeReader(r.Snapshot(), task.Meter(0, r.Size))) }
		if err := resend(ctx, ref.Name, send); err != nil {
			return err
		}
		if err := r.RecordChosen(ctx, ref.ServerID); err != nil {
			return err
		}
	}
	if err := start(ctx, task, node, ref, talos.Node.Recover); err != nil {
		return err
	}
	return awaitEtcd(ctx, task, node, ref, true)
}

// resend repeats an upload. Talos reboots a node whose etcd has not started 70 minutes after its
// boot, even under an upload, so after one that broke off the node gets its time to answer anew.
func resend(ctx context.Context, name string, send func() error) error {
	since, broken := time.Now(), 0
	for {
		began := time.Now()
		err := send()
		took := time.Since(began)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case client.StatusCode(err) != codes.FailedPrecondition && !talos.Transient(err):
			return fmt.Errorf("%s refused the snapshot: %s", name, talos.Reason(err))
		case took > time.Minute:
			since = time.Now()
			broken++
		}
		if took > longestUpload || broken == mostUploads {
			return problem.New("the upload to %s broke off after %s: %s", name, took.Round(time.Second), talos.Reason(err)).
				Next("It must be whole within an hour, as Talos then reboots the node. Run the restore again, from a machine with a better connection to the cloud.")
		}
		if time.Since(since) > answerTimeout {
			return &wait.TimeoutError{What: name + " to take the snapshot", Last: talos.Reason(err), After: time.Since(since)}
		}
		if err := wait.Sleep(ctx, wait.Pause(time.Since(since))); err != nil {
			return err
		}
	}
}
