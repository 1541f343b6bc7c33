// Command image builds the container image of openstack-talos-controller from the checkout, with no Docker and no
// base image. It prints the reference with its digest, for controller.image.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

const program = "openstack-talos-controller"

// job is one run. Either image or layout says where the result goes.
type job struct {
	image, layout, platforms string
	// compile writes the program for a platform to a file.
	compile func(ctx context.Context, platform v1.Platform, file string) error
}

func main() {
	j := job{compile: compile}
	flag.StringVar(&j.image, "push", "", "the REGISTRY/NAME:TAG to push to, with the login that Docker or Podman would use")
	flag.StringVar(&j.layout, "layout", "", "a folder to write an OCI layout into, in place of a push")
	flag.StringVar(&j.platforms, "platforms", "linux/amd64,linux/arm64", "the platforms, with commas between them")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	reference, err := j.run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
	fmt.Println(reference)
}

func (j job) run(ctx context.Context) (reference string, err error) {
	platforms, err := parsePlatforms(j.platforms)
	if err != nil {
		return "", err
	}
	store, err := j.destination(ctx)
	if err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp("", "image")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	var images []v1.Image
	for _, platform := range platforms {
		file := filepath.Join(dir, platform.Architecture)
		if err := j.compile(ctx, platform, file); err != nil {
			return "", fmt.Errorf("compiling for %s: %w", platform, err)
		}
		image, err := imageOf(file, platform)
		if err != nil {
			return "", err
		}
		images = append(images, image)
	}
	index := indexOf(images, platforms)
	digest, err := index.Digest()
	if err != nil {
		return "", err
	}
	return j.image + j.layout + "@" + digest.String(), store(index)
}

// destination returns what stores the result. It tries the registry's login now, as compiling takes minutes.
func (j job) destination(ctx context.Context) (store func(v1.ImageIndex) error, err error) {
	if (j.image == "") == (j.layout == "") {
		return nil, errors.New("say where the image goes, as in: make image IMAGE=registry.example.org/" + program + ":v1")
	}
	if j.layout != "" {
		return func(index v1.ImageIndex) error {
			_, err := layout.Write(j.layout, index)
			return err
		}, nil
	}
	// Strictness keeps a short name from going to Docker Hub.
	tag, err := name.NewTag(j.image, name.StrictValidation)
	if err != nil {
		return nil, fmt.Errorf("%s is not of the form REGISTRY/NAME:TAG: %w", j.image, err)
	}
	if err := remote.CheckPushPermission(tag, authn.DefaultKeychain, remote.DefaultTransport); err != nil {
		return nil, fmt.Errorf("cannot push to %s: %w\n  Check the name, and log in with docker, podman or crane", tag.Context(), err)
	}
	return func(index v1.ImageIndex) error {
		return remote.WriteIndex(tag, index, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain))
	}, nil
}

func parsePlatforms(list string) (platforms []v1.Platform, err error) {
	for text := range strings.SplitSeq(list, ",") {
		if text != "linux/amd64" && text != "linux/arm64" {
			return nil, fmt.Errorf("%q is no platform of Talos; choose from linux/amd64 and linux/arm64", text)
		}
		platforms = append(platforms, v1.Platform{OS: "linux", Architecture: strings.TrimPrefix(text, "linux/")})
	}
	return platforms, nil
}

func compile(ctx context.Context, platform v1.Platform, file string) error {
	fmt.Fprintf(os.Stderr, "compiling for %s, which takes some minutes the first time\n", platform)
	build := exec.CommandContext(ctx, "go", "build", "-trimpath", "-ldflags", "-s -w", "-o", file, "./cmd/"+program)
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+platform.OS, "GOARCH="+platform.Architecture)
	build.Stderr = os.Stderr
	return build.Run()
}
