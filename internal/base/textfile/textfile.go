// Package textfile reads a user's file, up to a limit, as UTF-8 with LF line ends.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize is the size in bytes of the largest file that is read.
const MaxSize = 4 << 20

// Read returns the decoded text of a file or a pipe. Every error is an
// *fs.PathError, so it names the path.
func Read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()

	if info, err := file.Stat(); err == nil && info.IsDir() {
		return nil, &os.PathError{Op: "read", Path: path, Err: errors.New("is a folder, not a file")}
	}
	// A pipe has no size to ask for, so the limit is found by reading past it.
	raw, err := io.ReadAll(io.LimitReader(file, MaxSize+1))
	if err != nil {
		return nil, err
	}
	text, err := Decode(raw)
	if err != nil {
		return nil, &os.PathError{Op: "read", Path: path, Err: err}
	}
	return text, nil
}

// Decode takes UTF-8, or UTF-16 with a byte-order mark. Its errors never quote the text.
func Decode(raw []byte) ([]byte, error) {
	if len(raw) > MaxSize {
		return nil, fmt.Errorf("is larger than the limit of %d MiB; check that it is the right file", MaxSize>>20)
	}
	text, _, err := transform.Bytes(transform.Chain(unicode.BOMOverride(transform.Nop), encoding.UTF8Validator), raw)
	text = []byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)))
	if err != nil {
		return nil, fmt.Errorf("line %d is not UTF-8, but perhaps Windows-1252; save the file as UTF-8", 1+bytes.Count(text, []byte("\n")))
	}
	return text, nil
}
