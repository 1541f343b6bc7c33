//go:build linux

package compat

import (
	"bytes"
	"encoding/json"
	"go/ast"
	"go/constant"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// goPackage is what `go list` says of a package.
type goPackage struct {
	ImportPath, Dir, Export string
	GoFiles                 []string
}

// load compiles the packages of a pattern in a checkout. It returns them with the
// module's packages that they import, and an importer for all that they import.
func load(t *testing.T, checkout, pattern string) ([]goPackage, types.Importer) {
	t.Helper()
	tier.NotFirst(t, "builds")
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), "go", "list", "-export", "-deps", "-json=ImportPath,Dir,Export,GoFiles", pattern)
	cmd.Dir, cmd.Stderr = checkout, &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	var own []goPackage
	exports := map[string]string{}
	for decoder := json.NewDecoder(bytes.NewReader(stdout)); decoder.More(); {
		var p goPackage
		must.Succeed(t, decoder.Decode(&p))
		exports[p.ImportPath] = p.Export
		if strings.HasPrefix(p.ImportPath, module+"/") {
			own = append(own, p)
		}
	}
	open := func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) }
	return own, importer.ForCompiler(token.NewFileSet(), "gc", open)
}

// TestTheSourceKeepsEveryStoredKey also covers the keys that no golden cluster shows, as they last
// only while a run is under way. It goes by the values of constant expressions, so a key may
// move, or be put together from constants. One that is put together at run time counts as gone.
func TestTheSourceKeepsEveryStoredKey(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	packages, imports := load(t, root, "./cmd/...")
	fileSet := token.NewFileSet()
	constants := map[string]bool{}
	for _, p := range packages {
		var files []*ast.File
		for _, name := range p.GoFiles {
			file, err := parser.ParseFile(fileSet, filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution)
			must.Succeed(t, err)
			files = append(files, file)
		}
		info := &types.Info{Types: map[ast.Expr]types.TypeAndValue{}}
		_, err := (&types.Config{Importer: imports}).Check(p.ImportPath, fileSet, files, info)
		must.Succeed(t, err)
		for _, expression := range info.Types {
			if expression.Value != nil && expression.Value.Kind() == constant.String {
				constants[constant.StringVal(expression.Value)] = true
			}
		}
	}
	for _, line := range readLines(t, "testdata/stored/keys.txt") {
		key := decode[string](t, line)
		if !constants[key] {
			t.Errorf("no constant of the product is %q, which running clusters may hold", key)
		}
	}
}
