//go:build linux

package compat

import (
	"cmp"
	"errors"
	"fmt"
	"go/types"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// acceptedBreaks maps a line of a release's API that is gone to the reason.
var acceptedBreaks = map[string]string{
	`((cluster.Status.CCM).Release).ChartName field string json:"-"`:                                         leakedFromHelm,
	`((cluster.Status.CCM).Release).ChartVersion field string json:"-"`:                                      leakedFromHelm,
	`((cluster.Status.CCM).Release).HasValues pointer method func(map[string]interface of 0 methods) (bool)`: leakedFromHelm,
	`((cluster.Status.CCM).Release).HasVersion pointer method func(string) (bool)`:                           leakedFromHelm,
	`((cluster.Status.CCM).Release).Namespace field string json:"-"`:                                         leakedFromHelm,
	`((cluster.Status.CCM).Release).Ours field bool json:"-"`:                                                leakedFromHelm,
	`((cluster.Status.CCM).Release).Ready field bool json:"-"`:                                               leakedFromHelm,
	`((cluster.Status.CCM).Release).Removal pointer method func() ([]string)`:                                leakedFromHelm,
	`((cluster.Status.CCM).Release).Role field string json:"-"`:                                              leakedFromHelm,
}

const leakedFromHelm = "Status.CCM.Release was an internal Helm record. It is now plain data, with the fields that its JSON has."

// TestAPI compares pkg/ by structure, so a type may move behind its alias.
func TestAPI(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	today := publicPackages(t, root)
	golden(t, "api/unreleased", listAPI(today, nil))

	gone := map[string]bool{}
	for _, release := range releases(t) {
		path := "testdata/api/" + release + ".txt"
		_, err := os.Stat(path)
		// A release's listing is written once, and -update leaves it alone.
		if *update && errors.Is(err, fs.ErrNotExist) {
			writeLines(t, path, listAPI(publicPackages(t, buildRelease(t, release)), nil))
		}
		promised := readLines(t, path)
		kept := listAPI(today, promised)
		for _, line := range promised {
			if slices.Contains(kept, line) {
				continue
			}
			gone[line] = true
			if acceptedBreaks[line] == "" {
				t.Errorf("release %s has this, and pkg/ no longer does: %s", release, line)
			}
		}
	}
	for line := range acceptedBreaks {
		if !gone[line] {
			t.Errorf("this is accepted as a break, and is none: %s", line)
		}
	}
}

// publicPackages returns those below pkg/. A type with several names is listed under that of the earliest.
func publicPackages(t *testing.T, checkout string) (public []*types.Package) {
	t.Helper()
	packages, imports := load(t, checkout, "./pkg/...")
	for _, p := range packages {
		if strings.HasPrefix(p.ImportPath, module+"/pkg/") && !strings.Contains(p.ImportPath, "/internal") {
			imported, err := imports.Import(p.ImportPath)
			must.Succeed(t, err)
			public = append(public, imported)
		}
	}
	rank := func(p *types.Package) int { return slices.Index([]string{"cluster", "patch", "spec"}, p.Name()) }
	slices.SortFunc(public, func(a, b *types.Package) int { return cmp.Or(rank(b)-rank(a), cmp.Compare(a.Path(), b.Path())) })
	return public
}

// listing has a line for each name, field and method that another module can reach.
type listing struct {
	// names holds the public name of each type that has one.
	names map[*types.TypeName]string
	// open holds the path of each type without a public name that is being listed, as it may refer to itself.
	open  map[*types.TypeName]string
	lines []string
}

// listAPI never names the package that defines one of the module's types: it takes the type's public name,
// or else the path that leads to it. Given an earlier listing, it uses only the public names of that one.
func listAPI(packages []*types.Package, earlier []string) []string {
	l := &listing{names: map[*types.TypeName]string{}, open: map[*types.TypeName]string{}}
	var names []string
	objects := map[string]types.Object{}
	for _, p := range packages {
		for _, name := range p.Scope().Names() {
			object := p.Scope().Lookup(name)
			if object.Exported() {
				names = append(names, p.Name()+"."+name)
				objects[p.Name()+"."+name] = object
			}
		}
	}
	for _, name := range names {
		_, isType := objects[name].(*types.TypeName)
		named, isNamed := types.Unalias(objects[name].Type()).(*types.Named)
		known := earlier == nil || slices.ContainsFunc(earlier, func(line string) bool { return strings.HasPrefix(line, name+" type ") })
		if isType && isNamed && known && isOurs(named) && l.names[named.Obj()] == "" {
			l.names[named.Obj()] = name
		}
	}
	for _, name := range names {
		l.addObject(name, objects[name])
	}
	slices.Sort(l.lines)
	return l.lines
}

func isOurs(named *types.Named) bool {
	return named.Obj().Pkg() != nil && strings.HasPrefix(named.Obj().Pkg().Path(), module+"/")
}

func (l *listing) add(words ...string) {
	l.lines = append(l.lines, strings.TrimSpace(strings.Join(words, " ")))
}

func (l *listing) addObject(name string, object types.Object) {
	switch object := object.(type) {
	case *types.Const:
		l.add(name, "const", l.describe(name, object.Type()), "=", object.Val().ExactString())
	case *types.Var:
		l.add(name, "var", l.describe(name, object.Type()))
	case *types.Func:
		l.add(name, l.describe(name, object.Type()))
	case *types.TypeName:
		named, isNamed := types.Unalias(object.Type()).(*types.Named)
		if isNamed && l.names[named.Obj()] == name {
			l.addType(name, named)
		} else {
			l.add(name, "=", l.describe(name, object.Type()))
		}
	}
}

func (l *listing) addType(path string, named *types.Named) {
	l.add(path, "type", l.describe(path, named.Underlying()))
	if types.Comparable(named) {
		l.add(path, "is comparable")
	}
	// A method of the value is one of the pointer too, so it gets both lines.
	for kind, receiver := range map[string]types.Type{"method": named, "pointer method": types.NewPointer(named)} {
		for method := range types.NewMethodSet(receiver).Methods() {
			name := path + "." + method.Obj().Name()
			if method.Obj().Exported() {
				l.add(name, kind, l.describe(name, method.Type()))
			}
		}
	}
}

func (l *listing) addFields(path string, fields *types.Struct) {
	for i := range fields.NumFields() {
		field := fields.Field(i)
		name := path + "." + field.Name()
		switch {
		case field.Exported() && field.Embedded():
			l.add(name, "embedded", l.describe(name, field.Type()), fields.Tag(i))
		case field.Exported():
			l.add(name, "field", l.describe(name, field.Type()), fields.Tag(i))
		case field.Embedded():
			// Its exported fields are reached without its name.
			inner := field.Type()
			pointer, isPointer := inner.(*types.Pointer)
			if isPointer {
				inner = pointer.Elem()
			}
			promoted, isStruct := inner.Underlying().(*types.Struct)
			if isStruct {
				l.addFields(path, promoted)
			}
		}
	}
}

// describe spells a type that is reached at path, and lists what only this path leads to.
func (l *listing) describe(path string, typ types.Type) string {
	switch typ := types.Unalias(typ).(type) {
	case *types.Named:
		if !isOurs(typ) {
			return typ.String()
		}
		name := cmp.Or(l.names[typ.Obj()], l.open[typ.Obj()])
		if name == "" {
			name = "(" + path + ")"
			l.open[typ.Obj()] = name
			l.addType(name, typ)
			delete(l.open, typ.Obj())
		}
		return name
	case *types.Pointer:
		return "*" + l.describe(path, typ.Elem())
	case *types.Slice:
		return "[]" + l.describe(path, typ.Elem())
	case *types.Map:
		return "map[" + l.describe(path+" key", typ.Key()) + "]" + l.describe(path, typ.Elem())
	case *types.Struct:
		l.addFields(path, typ)
		return "struct"
	case *types.Interface:
		// A further method would break those who implement it.
		return fmt.Sprintf("interface of %d methods", typ.NumMethods())
	case *types.Signature:
		parameters := l.describeAll(path+" parameter", typ.Params())
		if typ.Variadic() {
			parameters += "..."
		}
		return "func(" + parameters + ") (" + l.describeAll(path+" result", typ.Results()) + ")"
	default:
		return typ.String()
	}
}

func (l *listing) describeAll(path string, tuple *types.Tuple) string {
	var described []string
	for i := range tuple.Len() {
		described = append(described, l.describe(fmt.Sprint(path, " ", i+1), tuple.At(i).Type()))
	}
	return strings.Join(described, ", ")
}
