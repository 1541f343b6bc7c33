package helm

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"hash"
	"io"
	"path/filepath"
	"slices"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/yaml"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
)

// renderedFile is the name under which a kustomization gets the chart's objects.
// It is added to the resources unless they list it.
const renderedFile = "rendered.yaml"

// kustomizer is Helm's post-renderer.
type kustomizer struct {
	*Release
	// inputs receives every file that Kustomize reads, other than the chart's objects.
	inputs io.Writer
}

func (k kustomizer) Run(rendered *bytes.Buffer) (*bytes.Buffer, error) {
	manifest := rendered.Bytes()
	if k.Kustomization != nil {
		memory := filesys.MakeFsInMemory()
		err := memory.WriteFile(filepath.Join(filesys.Separator, konfig.DefaultKustomizationFileName()), k.Kustomization)
		if err == nil {
			manifest, err = k.build(memory, filesys.Separator, manifest)
		}
		if err != nil {
			return nil, fmt.Errorf("kustomizing the chart: %w", err)
		}
	}
	if k.Overlay != "" {
		var err error
		if manifest, err = k.build(filesys.MakeFsOnDisk(), k.Overlay, manifest); err != nil {
			if problem.IsUsage(err) {
				return nil, err
			}
			return nil, problem.Usage("the Kustomize overlay %s: %w", k.Overlay, err).
				Next("An overlay is a folder with a kustomization.yaml. The chart's objects are added to its resources for you.")
		}
	}
	if k.Role != "" {
		arranged, err := markAndSort(string(manifest))
		return bytes.NewBufferString(arranged), err
	}
	return bytes.NewBuffer(manifest), nil
}

func (r *Release) overlayDigest(read hash.Hash) string {
	if r.Overlay == "" {
		return ""
	}
	return fmt.Sprintf("%x", read.Sum(nil)[:8])
}

// HasOverlay reports whether the revision is known to be made with the overlay as it is now, or with none. It needs no chart.
func (i *Info) HasOverlay(folder string) bool {
	r, read := &Release{Overlay: folder}, sha256.New()
	// Kustomize reads its patches before it fails for want of their targets. If it stops earlier, the digests differ.
	_, _ = kustomizer{r, read}.Run(&bytes.Buffer{})
	return i.last.Labels[keys.Overlay] == r.overlayDigest(read)
}

func (k kustomizer) build(files filesys.FileSystem, folder string, manifest []byte) ([]byte, error) {
	root, err := filesys.ConfirmDir(files, folder)
	if err != nil {
		return nil, err
	}
	shown := &overlayFS{FileSystem: files, root: root, manifest: manifest, inputs: k.inputs, patches: map[string]bool{}}
	objects, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(shown, root.String())
	if shown.err != nil {
		return nil, shown.err
	}
	if err != nil {
		return nil, err
	}
	return objects.AsYaml()
}

// overlayFS shows Kustomize a folder as if the chart's objects were a file in it. So nothing is written there, and its
// references to other folders still work.
type overlayFS struct {
	filesys.FileSystem
	root     filesys.ConfirmedDir
	manifest []byte
	inputs   io.Writer
	// patches are the files that the kustomizations read so far name as such.
	patches map[string]bool
	// err is kept here, as Kustomize would report an invalid file as a missing one.
	err error
}

func (w *overlayFS) CleanedAbs(path string) (filesys.ConfirmedDir, string, error) {
	if path == w.root.Join(renderedFile) {
		return w.root, renderedFile, nil
	}
	return w.FileSystem.CleanedAbs(path)
}

func (w *overlayFS) ReadFile(path string) ([]byte, error) {
	if path == w.root.Join(renderedFile) {
		return w.manifest, nil
	}
	data, err := w.FileSystem.ReadFile(path)
	if err != nil {
		return nil, err
	}
	_, _ = w.inputs.Write(data)
	if w.patches[path] {
		data, err = ReadPatch(path, data)
	} else if slices.Contains(konfig.RecognizedKustomizationFileNames(), filepath.Base(path)) {
		data, err = w.kustomization(path, data)
	}
	w.err = cmp.Or(w.err, err)
	return data, err
}

func (w *overlayFS) kustomization(path string, data []byte) ([]byte, error) {
	kustomization, patches, err := ReadKustomization(path, data)
	if err != nil {
		return nil, err
	}
	for _, name := range patches {
		// Kustomize names a patch that is missing.
		if dir, file, err := w.CleanedAbs(filepath.Join(filepath.Dir(path), name)); err == nil {
			w.patches[dir.Join(file)] = true
		}
	}
	resources, isList := kustomization["resources"].([]any)
	addable := isList || kustomization["resources"] == nil
	if filepath.Dir(path) == w.root.String() && addable && !slices.Contains(resources, any(renderedFile)) {
		kustomization["resources"] = append([]any{renderedFile}, resources...)
	}
	return yaml.Marshal(kustomization)
}
