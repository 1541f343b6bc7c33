package image

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

const (
	sector     = 512
	bufferSize = 256 << 10
	// The largest window that the zstd program reads without being told to.
	largestWindow = 128 << 20
)

const (
	formatRaw   = "raw"
	formatQCOW2 = "qcow2"
)

// disk is a disk image as Glance must get it: Nova does not decompress.
type disk struct {
	io.Reader
	// format is raw or qcow2.
	format string
	// size is what the image says of its own size, or 0.
	size int64
	// packed says that the source is compressed.
	packed bool
	close  func()
}

// openDisk goes by the bytes, since names of files lie.
func openDisk(source io.Reader) (*disk, error) {
	packed := bufio.NewReaderSize(source, bufferSize)
	d := &disk{Reader: packed, close: func() {}}
	magic, _ := packed.Peek(6)
	var err error
	switch {
	case hasAt(magic, 0, "\x28\xb5\x2f\xfd"), hasAt(magic, 1, "\x2a\x4d\x18") && magic[0]&0xf0 == 0x50: // The second is pzstd's first frame.
		var decoder *zstd.Decoder
		decoder, err = zstd.NewReader(packed, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(largestWindow))
		if err == nil {
			d.Reader, d.close = decoder, decoder.Close
		}
	case hasAt(magic, 0, "\xfd7zXZ\x00"):
		d.Reader, err = xz.NewReader(packed)
	case hasAt(magic, 0, "\x1f\x8b"):
		d.Reader, err = gzip.NewReader(packed)
	}
	if err != nil {
		return nil, damaged(err)
	}
	d.packed = d.Reader != io.Reader(packed)
	plain := bufio.NewReaderSize(d.Reader, bufferSize)
	d.Reader = plain
	head, err := plain.Peek(64 << 10)
	if err != nil && !errors.Is(err, io.EOF) {
		err = damaged(err)
	} else {
		err = d.identify(head)
	}
	if err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

func (d *disk) identify(head []byte) error {
	switch {
	case len(head) < 2*sector:
		return fmt.Errorf("%d bytes are not a disk image", len(head))
	case hasAt(head, 0, "QFI\xfb"):
		if binary.BigEndian.Uint64(head[8:]) != 0 {
			return errors.New("this qcow2 image needs a backing file")
		}
		d.format, d.size = formatQCOW2, plausible(binary.BigEndian.Uint64(head[24:]), 1)
	case hasAt(head, 0x8001, "CD001"):
		return errors.New("this is an ISO, not a disk image")
	case hasAt(head, 257, "ustar"):
		return errors.New("this is a tar archive, which must be unpacked first")
	case hasAt(head, sector, "EFI PART"):
		// The partition table names the sector of its spare copy, which ends the disk.
		d.format, d.size = formatRaw, plausible(binary.LittleEndian.Uint64(head[sector+32:]), sector)
	case hasAt(head, sector-2, "\x55\xaa"):
		d.format = formatRaw
	default:
		return errors.New("this is not a disk image")
	}
	return nil
}

func plausible(count uint64, unit int64) int64 {
	if count > 1<<44 {
		return 0
	}
	return int64(count) * unit
}

// length is how many bytes there are to read, given those of the source, or 0 if only reading them tells.
func (d *disk) length(source int64) int64 {
	switch {
	case !d.packed:
		return source
	case d.format == formatRaw && d.size > 0:
		return d.size + sector // That is the spare table's own.
	}
	return 0
}

// whole reports a raw disk that ended early, which nothing else would notice.
func (d *disk) whole(length int64) error {
	if d.format == formatRaw && length < d.size {
		return damaged(fmt.Errorf("it has %d of %d bytes", length, d.size))
	}
	return nil
}

func damaged(err error) error { return fmt.Errorf("the image is damaged or cut short: %w", err) }

func hasAt(data []byte, offset int, magic string) bool {
	return len(data) > offset && bytes.HasPrefix(data[offset:], []byte(magic))
}
