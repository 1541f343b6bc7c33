package talos

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/openstack-talos/openstack-talos/hack/lab/etcd"
)

// EtcdSnapshot needs no quorum, as it copies the node's own database.
func (m machined) EtcdSnapshot(_ *machine.EtcdSnapshotRequest, stream grpc.ServerStreamingServer[common.Data]) error {
	programs, err := read(m, func() (*stack, error) { return m.programs(), m.needsEtcd("etcd snapshot") })
	if err != nil {
		return err
	}
	send := func(piece []byte) error { return stream.Send(&common.Data{Bytes: piece}) }
	if programs != nil {
		return programs.member.Snapshot(stream.Context(), send)
	}
	file, err := etcd.EmptyDatabase(m.fleet.opts.Dir)
	if err != nil {
		return err
	}
	sum := sha256.Sum256(file)
	return send(append(file, sum[:]...))
}

const databasePath = constants.EtcdDataPath + "/member/snap/db"

// readDatabase sends the file as it lies on the disk, whether or not etcd runs.
func (m machined) readDatabase(stream grpc.ServerStreamingServer[common.Data]) error {
	file, err := read(m, func() ([]byte, error) {
		switch programs := m.programs(); {
		case m.etcd == nil:
			return nil, status.Errorf(codes.NotFound, "stat %s: no such file or directory", databasePath)
		case programs != nil:
			return programs.member.Database()
		}
		return etcd.EmptyDatabase(m.fleet.opts.Dir)
	})
	if err != nil {
		return err
	}
	for piece := range slices.Chunk(file, 32<<10) {
		if err := stream.Send(&common.Data{Bytes: piece}); err != nil {
			return err
		}
	}
	return nil
}

// EtcdRecover only stores the file, unchecked.
func (m machined) EtcdRecover(stream grpc.ClientStreamingServer[common.Data, machine.EtcdRecoverResponse]) error {
	if _, err := read(m, func() (any, error) { return nil, m.onlyControlPlane("etcd recover") }); err != nil {
		return err
	}
	file := []byte{}
	for {
		piece, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		file = append(file, piece.Bytes...)
	}
	if _, err := read(m, func() (any, error) {
		m.uploaded = file
		return nil, nil
	}); err != nil {
		return err
	}
	return stream.SendAndClose(&machine.EtcdRecoverResponse{Messages: []*machine.EtcdRecover{{}}})
}

func (n *node) recover(skipHash bool) error {
	if n.uploaded == nil {
		return fmt.Errorf("error verifying snapshot: stat %s: no such file or directory", constants.EtcdRecoverySnapshotPath)
	}
	err := etcd.CheckSnapshot(n.uploaded, skipHash)
	if err == nil {
		err = n.bootstrap(n.uploaded)
	}
	if err != nil {
		return fmt.Errorf("error recovering from the snapshot: %w", err)
	}
	n.uploaded = nil
	return nil
}
