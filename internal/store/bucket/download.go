package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
)

// partSize is what one request reads. A part that breaks off is asked for again, and a slow line brings one before the timeout.
const partSize = 4 << 20

// download reads an object part by part.
type download struct {
	ctx          context.Context
	store        *store
	name, etag   string
	offset, size int64
	// unread is the rest of part.
	part, unread []byte
}

func (d *download) Read(p []byte) (int, error) {
	if len(d.unread) == 0 {
		if d.offset == d.size {
			return 0, io.EOF
		}
		if err := d.nextPart(); err != nil {
			return 0, d.store.failed("read", d.name, err)
		}
	}
	n := copy(p, d.unread)
	d.unread = d.unread[n:]
	return n, nil
}

func (d *download) nextPart() error {
	if d.part == nil {
		d.part = make([]byte, min(partSize, d.size))
	}
	part := d.part[:min(partSize, d.size-d.offset)]
	etag, err := d.store.server.read(d.ctx, d.store.prefix+d.name, part, d.offset)
	if err != nil {
		return err
	}
	if strings.Trim(etag, `"`) != strings.Trim(d.etag, `"`) {
		return errors.New("it was replaced while it was read")
	}
	d.unread = part
	d.offset += int64(len(part))
	return nil
}

// readPart fills part from the body of a reply. A server that ignores the range sends more, which must not pass for the part.
func readPart(body io.Reader, part []byte) error {
	if _, err := io.ReadFull(body, part); err != nil {
		return fmt.Errorf("the reply broke off: %w", err)
	}
	if n, _ := io.CopyN(io.Discard, body, 1); n > 0 {
		return errors.New("the server, or a proxy before it, does not serve ranges of an object")
	}
	return nil
}
