package backup

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/openstack-talos/openstack-talos/internal/talos"
)

const (
	transferTimeout = 30 * time.Minute
	databasePath    = constants.EtcdDataPath + "/member/snap/db"
)

// source writes an unencrypted snapshot, and fails if it is incomplete.
type source func(context.Context, io.Writer) (size int64, err error)

// fromEtcd streams a snapshot from the node's etcd member.
func fromEtcd(node talos.Node) source {
	return func(ctx context.Context, w io.Writer) (int64, error) {
		check := &hashVerifier{hash: sha256.New()}
		err := download(ctx, node, io.MultiWriter(w, check), func(ctx context.Context, c *client.Client) (io.ReadCloser, error) {
			return c.EtcdSnapshot(ctx, &machine.EtcdSnapshotRequest{})
		})
		if err != nil {
			return 0, err
		}
		return check.size, check.verify()
	}
}

// fromDisk reads the database file of a member that does not answer. The file has no hash, and
// Talos does not report an error in the middle of it, so every page is checked before it gets one.
func fromDisk(node talos.Node) source {
	return func(ctx context.Context, w io.Writer) (int64, error) {
		d, err := newDatabase(databasePath)
		if err != nil {
			return 0, err
		}
		defer d.Close()
		err = download(ctx, node, d.file, func(ctx context.Context, c *client.Client) (io.ReadCloser, error) {
			return c.Read(ctx, databasePath)
		})
		if isWriteError(err) {
			return 0, tempDirError(err)
		} else if err != nil {
			return 0, fmt.Errorf("read %s: %s", databasePath, talos.Reason(err))
		}
		if err := d.check(); err != nil {
			return 0, fmt.Errorf("the copy of %s is damaged: %w", databasePath, err)
		}
		if err := d.computeHash(); err != nil {
			return 0, err
		}
		return io.Copy(w, d.Reader())
	}
}

func download(ctx context.Context, node talos.Node, w io.Writer, open func(context.Context, *client.Client) (io.ReadCloser, error)) error {
	return node.CallWithin(ctx, transferTimeout, func(ctx context.Context, c *client.Client) error {
		stream, err := open(ctx, c)
		if err != nil {
			return err
		}
		defer stream.Close()
		if _, err := io.Copy(w, stream); err != nil {
			return err
		}
		return ctx.Err() // The client ends a stream that was cut short as if it were whole.
	})
}
