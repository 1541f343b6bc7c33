package image

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// GuestAgent is the one extension that needs something of its server.
const GuestAgent = "siderolabs/qemu-guest-agent"

// Source says which image is wanted.
type Source struct {
	// FactoryURL may hold a user and a password, so it is never shown.
	FactoryURL string
	// Version is a Talos release. Architecture is amd64, the default, or arm64.
	Version, Architecture string
	Extensions            []string
	// Format is the one to ask the factory for: raw or qcow2. Without it, qcow2 is
	// taken only where Glance refuses raw. An image in either serves the source.
	Format string
	// File is a local disk image that takes the place of the factory.
	File string
	// Uploader, such as a cluster's ID, tells our leftovers from a colleague's upload under way.
	Uploader string
}

func (s Source) version() string      { return "v" + strings.TrimPrefix(s.Version, "v") }
func (s Source) architecture() string { return cmp.Or(s.Architecture, "amd64") }
func (s Source) format() string       { return cmp.Or(s.Format, formatRaw) }

// The order of extensions would change the schematic's ID, though not what a node runs.
func (s Source) extensions() []string {
	return pick.Distinct(s.Extensions)
}

var unsafeInName = regexp.MustCompile(`[^\w.-]+`)

// Name returns the name of a source's image. It is for people: Find goes by marks.
func Name(source Source) string {
	name := "talos-" + source.version() + "-" + source.architecture()
	if len(source.Extensions) > 0 {
		name += "-" + digest(source.extensions()...)[:8]
	}
	if source.File != "" {
		base := unsafeInName.ReplaceAllString(filepath.Base(source.File), "-")
		name += "-" + base[:min(len(base), 100)]
	}
	return name
}

// key names what an image holds. Every factory builds the same image, so a
// colleague who uses a mirror shares ours; a file counts by its content.
func (s Source) key(ctx context.Context) (key, fileSum string, err error) {
	if s.File != "" {
		if fileSum, err = FileDigest(ctx, s.File); err != nil {
			return "", "", err
		}
	}
	return digest(append([]string{s.version(), s.architecture(), fileSum}, s.extensions()...)...), fileSum, nil
}

// FileDigest returns the SHA-256 of a local disk image.
func FileDigest(ctx context.Context, path string) (string, error) {
	file, _, err := openFile(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	sum := sha256.New()
	if _, err := io.Copy(sum, file); err != nil {
		return "", cmp.Or(ctx.Err(), err)
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}

func digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\n")))
	return hex.EncodeToString(sum[:])
}

func (s Source) validate() error {
	if s.Version == "" {
		return problem.Usage("the image has no Talos version")
	}
	if architecture := s.architecture(); architecture != "amd64" && architecture != "arm64" {
		return problem.Usage("there is no Talos for the architecture %q", architecture).Next("Choose amd64 or arm64.")
	}
	if format := s.format(); format != formatRaw && format != formatQCOW2 {
		return problem.Usage("there is no Talos image in the format %q", format).Next("Choose raw or qcow2.")
	}
	return nil
}

// Check reports why a source could not be uploaded, and writes nothing anywhere.
func Check(ctx context.Context, source Source) error {
	if err := source.validate(); err != nil {
		return err
	}
	if source.File == "" {
		factory, err := newFactory(source.FactoryURL)
		if err != nil {
			return err
		}
		defer factory.close()
		return factory.check(ctx, source)
	}
	file, _, err := openFile(source.File)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	disk, err := openDisk(file)
	if err != nil {
		return notADisk(source.File, err)
	}
	disk.close()
	return nil
}

func openFile(path string) (*os.File, int64, error) {
	// Opening a pipe would hang, and the file is read more than once.
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", path)
	}
	var file *os.File
	if err == nil {
		file, err = os.Open(path)
	}
	if err != nil {
		return nil, 0, problem.Usage("read the image file: %w", err).Next("Give the path of a Talos disk image.")
	}
	return file, info.Size(), nil
}

func notADisk(path string, err error) error {
	return problem.Usage("%s: %w", path, err).
		Next("Give Talos's disk image for OpenStack, such as openstack-amd64.raw.xz: raw or qcow2, plain or compressed with zstd, xz or gzip.")
}
