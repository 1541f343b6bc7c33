package helm

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"

	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/base/textfile"
)

// ChartDigest identifies the files of the chart at a path. It is the same for every checkout of them.
func ChartDigest(ctx context.Context, path string) (string, error) {
	chart, err := Fetch(ctx, "", path, "")
	if err != nil {
		return "", err
	}
	files := fileSums{}
	for _, file := range chart.files {
		files.add(file.Name, file.Data)
	}
	return files.digest(), nil
}

// OverlayDigest identifies a kustomization and the local files that it names, in other folders too. It is the same
// for every checkout of them. Kustomize cannot tell which those are without the chart, as it stops at a patch with no target.
func OverlayDigest(folder string) (string, error) {
	if _, err := os.Stat(folder); err != nil {
		return "", err
	}
	files, seen := fileSums{}, map[string]bool{}
	var follow func(name string) error
	follow = func(name string) error {
		path, err := filepath.EvalSymlinks(filepath.Join(folder, name))
		if err != nil || seen[path] {
			return nil //nolint:nilerr // Most texts of a kustomization are no paths.
		}
		seen[path] = true
		info, err := os.Stat(path)
		if err != nil {
			return err
		}
		var named []string
		if info.IsDir() {
			for _, file := range konfig.RecognizedKustomizationFileNames() {
				named = append(named, filepath.Join(name, file))
			}
		} else if info.Mode().IsRegular() {
			data, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			named = pathsIn(name, files.add(name, data))
		}
		for _, next := range named {
			if err := follow(next); err != nil {
				return err
			}
		}
		return nil
	}
	err := follow(".")
	return files.digest(), err
}

// pathsIn returns, in order, all texts of a kustomization that may be paths. Other files have none.
func pathsIn(name string, text []byte) (paths []string) {
	if !slices.Contains(konfig.RecognizedKustomizationFileNames(), filepath.Base(name)) {
		return nil
	}
	redact.Walk(redact.Documents(text), "", func(_ string, _ redact.Place, value any) {
		if path, ok := value.(string); ok {
			// A generator names a file as KEY=PATH.
			_, generated, _ := strings.Cut(path, "=")
			paths = append(paths, filepath.Join(filepath.Dir(name), path), filepath.Join(filepath.Dir(name), generated))
		}
	})
	slices.Sort(paths)
	return paths
}

// fileSums holds the SHA-256 of files by their names.
type fileSums map[string][sha256.Size]byte

// add returns the content as it counts: text has the line ends and the encoding of any other checkout.
func (f fileSums) add(name string, data []byte) []byte {
	if text, err := textfile.Decode(data); err == nil {
		data = text
	}
	f[filepath.ToSlash(name)] = sha256.Sum256(data)
	return data
}

func (f fileSums) digest() string {
	text, _ := json.Marshal(f) // It sorts the names, and cannot fail.
	return fmt.Sprintf("%x", sha256.Sum256(text))
}
