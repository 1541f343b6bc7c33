package realtalos

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

// recipe is a container image: the layers that hack/real-talos built, and what it runs.
type recipe struct {
	layers     []string
	entrypoint []string
}

// recipes go by the last part of a repository's name. Every tag gets the same programs.
var recipes = map[string]recipe{
	"pause":                              {[]string{"shell"}, []string{"sleep", "infinity"}},
	"busybox":                            {layers: []string{"shell"}},
	"etcd":                               {layers: []string{"etcd"}},
	"kubelet":                            {layers: []string{"network", "kubelet"}},
	"kube-proxy":                         {layers: []string{"network", "kube-proxy"}},
	"kube-apiserver":                     {layers: []string{"libc", "kube-apiserver"}},
	"kube-controller-manager":            {layers: []string{"libc", "kube-controller-manager"}},
	"kube-scheduler":                     {layers: []string{"libc", "kube-scheduler"}},
	"openstack-cloud-controller-manager": {layers: []string{"libc", "openstack-cloud-controller-manager"}},
	"flannel":                            {layers: []string{"network", "shell", "flanneld"}},
	"coredns":                            {[]string{"coredns"}, []string{"/coredns"}},
	"agnhost":                            {[]string{"libc", "shell", "agnhost"}, []string{"/agnhost"}},
}

var registryPath = regexp.MustCompile(`^/v2/(.+)/(?:manifests|blobs)/([^/]+)$`)

// registry mirrors every registry, for the images that the lab has.
type registry struct {
	images *images
	logf   func(string, ...any)
	layers sync.Map // a file's path to its descriptor
	blobs  sync.Map // a digest to its bytes, or to the path of its file
}

func (r *registry) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if request.URL.Path == "/v2/" {
		return // Clients ask here whether they need a login.
	}
	match := registryPath.FindStringSubmatch(request.URL.Path)
	if match == nil {
		http.NotFound(w, request)
		return
	}
	repository, reference := match[1], match[2]
	if !strings.HasPrefix(reference, "sha256:") {
		manifest, err := r.manifest(request.Context(), repository, reference)
		if err != nil {
			r.logf("pull %s:%s: %v", repository, reference, err)
			http.Error(w, err.Error(), http.StatusNotFound)
			return
		}
		reference = manifest.Digest.String()
	}
	w.Header().Set("Docker-Content-Digest", reference)
	blob, _ := r.blobs.Load(digest.Digest(reference))
	switch blob := blob.(type) {
	case []byte:
		w.Header().Set("Content-Type", oci.MediaTypeImageManifest) // clients heed it only for manifests
		http.ServeContent(w, request, "", time.Time{}, bytes.NewReader(blob))
	case string:
		http.ServeFile(w, request, blob)
	default:
		http.NotFound(w, request)
	}
}

func (r *registry) manifest(ctx context.Context, repository, tag string) (oci.Descriptor, error) {
	if path.Base(repository) == "openstack-talos-controller" {
		return r.controller()
	}
	files, entrypoint, err := r.contents(ctx, repository, tag)
	if err != nil {
		return oci.Descriptor{}, err
	}
	manifest := oci.Manifest{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: oci.MediaTypeImageManifest}
	config := oci.Image{
		Platform: oci.Platform{OS: "linux", Architecture: "amd64"}, RootFS: oci.RootFS{Type: "layers"},
		// The label makes each tag an image of its own, as it is in a real registry.
		Config: oci.ImageConfig{
			Entrypoint: entrypoint, Labels: map[string]string{oci.AnnotationVersion: tag},
			Env: []string{"PATH=/usr/local/bin:/usr/bin", "GOGC=250"}, // emulated nodes have more memory than time
		},
	}
	for _, file := range files {
		layer, err := r.layer(file)
		if err != nil {
			return oci.Descriptor{}, err
		}
		manifest.Layers = append(manifest.Layers, layer)
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, layer.Digest)
	}
	if manifest.Config, err = r.keep(oci.MediaTypeImageConfig, config); err != nil {
		return oci.Descriptor{}, err
	}
	return r.keep(oci.MediaTypeImageManifest, manifest)
}

// controller serves the OCI layout that hack/image wrote from the checkout, and returns the manifest of its one image.
func (r *registry) controller() (oci.Descriptor, error) {
	dir := filepath.Join(r.images.built, "controller")
	var index oci.Index
	text, err := os.ReadFile(filepath.Join(dir, oci.ImageIndexFile))
	if err != nil || json.Unmarshal(text, &index) != nil || len(index.Manifests) != 1 {
		return oci.Descriptor{}, fmt.Errorf("the controller's image is not built in %s; run `make talos-controller`", dir)
	}
	dir = filepath.Join(dir, oci.ImageBlobsDir, digest.SHA256.String())
	blobs, err := os.ReadDir(dir)
	if err != nil {
		return oci.Descriptor{}, err
	}
	for _, blob := range blobs {
		r.blobs.LoadOrStore(digest.NewDigestFromEncoded(digest.SHA256, blob.Name()), filepath.Join(dir, blob.Name()))
	}
	// Only what is kept as bytes is served with a manifest's type.
	manifest := index.Manifests[0]
	if text, err = os.ReadFile(filepath.Join(dir, manifest.Digest.Encoded())); err == nil {
		r.blobs.Store(manifest.Digest, text)
	}
	return manifest, err
}

// contents returns the files of an image's layers, and its entrypoint.
func (r *registry) contents(ctx context.Context, repository, tag string) (files, entrypoint []string, err error) {
	layer := func(name string) string { return filepath.Join(r.images.built, "layers", name+".tar") }
	if schematic, ok := strings.CutPrefix(repository, "openstack-installer/"); ok {
		dir, err := r.images.build(ctx, schematic, tag)
		return []string{layer("installer"), filepath.Join(dir, "installer.tar")}, []string{"/bin/installer"}, err
	}
	recipe, ok := recipes[path.Base(repository)]
	if !ok {
		return nil, nil, fmt.Errorf("the lab has no image %s", repository)
	}
	for _, name := range recipe.layers {
		files = append(files, layer(name))
	}
	return files, recipe.entrypoint, nil
}

func (r *registry) layer(name string) (oci.Descriptor, error) {
	if known, ok := r.layers.Load(name); ok {
		return known.(oci.Descriptor), nil
	}
	file, err := os.Open(name)
	if err != nil {
		return oci.Descriptor{}, err
	}
	defer file.Close()
	sum := digest.SHA256.Digester()
	size, err := file.WriteTo(sum.Hash())
	if err != nil {
		return oci.Descriptor{}, err
	}
	layer := oci.Descriptor{MediaType: oci.MediaTypeImageLayer, Digest: sum.Digest(), Size: size}
	r.blobs.Store(layer.Digest, name)
	r.layers.Store(name, layer)
	return layer, nil
}

func (r *registry) keep(mediaType string, document any) (oci.Descriptor, error) {
	text, err := json.Marshal(document)
	descriptor := oci.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(text), Size: int64(len(text))}
	r.blobs.Store(descriptor.Digest, text)
	return descriptor, err
}
