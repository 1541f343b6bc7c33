package main

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/openstack-talos/openstack-talos/test/must"
)

const both = "linux/amd64,linux/arm64"

func writeArchitecture(_ context.Context, platform v1.Platform, file string) error {
	return os.WriteFile(file, []byte(platform.Architecture), 0o600)
}

// startRegistry returns the host of a registry that takes the password "right", and logs the user in with the one given.
func startRegistry(t *testing.T, password string) string {
	open := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, given, _ := r.BasicAuth(); given != "right" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		open.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	host, dir := server.Listener.Addr().String(), t.TempDir()
	login := fmt.Appendf(nil, `{"auths": {%q: {"username": "user", "password": %q}}}`, host, password)
	must.Succeed(t, os.WriteFile(filepath.Join(dir, "config.json"), login, 0o600))
	t.Setenv("DOCKER_CONFIG", dir)
	return host
}

func TestThePrintedReferenceHasEachPlatformsProgram(t *testing.T) {
	tag := startRegistry(t, "right") + "/team/controller:v1"
	printed := must.Get(job{image: tag, platforms: both, compile: writeArchitecture}.run(t.Context()))(t)
	if !strings.HasPrefix(printed, tag+"@sha256:") {
		t.Fatalf("printed %s", printed)
	}
	for _, reference := range []string{printed, tag} {
		for _, platform := range must.Value(parsePlatforms(both)) {
			login := remote.WithAuthFromKeychain(authn.DefaultKeychain)
			image := must.Get(remote.Image(must.Value(name.ParseReference(reference)), login, remote.WithPlatform(platform)))(t)
			must.Succeed(t, validate.Image(image))
			config := must.Value(image.ConfigFile())
			if config.Architecture != platform.Architecture || config.Config.User != "65532:65532" {
				t.Errorf("%s has the config %+v", platform, config)
			}
			files := tar.NewReader(mutate.Extract(image))
			header := must.Get(files.Next())(t)
			for !slices.Equal(config.Config.Entrypoint, []string{"/" + header.Name}) {
				header = must.Get(files.Next())(t)
			}
			if content := string(must.Value(io.ReadAll(files))); content != platform.Architecture || header.Mode&0o005 != 0o005 {
				t.Errorf("the entry point for %s holds %q, with the mode %o", platform, content, header.Mode)
			}
		}
	}

	dir := t.TempDir()
	must.Get(job{layout: dir, platforms: both, compile: writeArchitecture}.run(t.Context()))(t)
	index := must.Get(layout.ImageIndexFromPath(dir))(t)
	must.Succeed(t, validate.Index(index))
	if digest := must.Value(index.IndexManifest()).Manifests[0].Digest.String(); remoteFirst(t, printed) != digest {
		t.Errorf("the same program gave another image, %s", digest)
	}
}

func remoteFirst(t *testing.T, reference string) string {
	index := must.Get(remote.Index(must.Value(name.ParseReference(reference)), remote.WithAuthFromKeychain(authn.DefaultKeychain)))(t)
	return must.Value(index.IndexManifest()).Manifests[0].Digest.String()
}

func TestWhatCannotBePushedIsRefusedBeforeCompiling(t *testing.T) {
	host := startRegistry(t, "wrong")
	for want, j := range map[string]job{
		"make image IMAGE=":    {platforms: both},
		"REGISTRY/NAME:TAG":    {image: host + "/controller", platforms: both},
		"no platform of Talos": {image: host + "/controller:v1", platforms: "darwin/arm64"},
		"log in with":          {image: host + "/controller:v1", platforms: both},
	} {
		j.compile = func(context.Context, v1.Platform, string) error {
			t.Errorf("%s: it compiles first", want)
			return nil
		}
		_, err := j.run(t.Context())
		must.Fail(t, err, want)
	}
}
