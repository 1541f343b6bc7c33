package export

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/must"
)

// populate gives each list and pointer an entry, so that a walk meets every field.
func populate(value reflect.Value) {
	switch value.Kind() {
	case reflect.Struct:
		for i := range value.NumField() {
			if value.Type().Field(i).IsExported() {
				populate(value.Field(i))
			}
		}
	case reflect.Pointer:
		value.Set(reflect.New(value.Type().Elem()))
		populate(value.Elem())
	case reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), 1, 1))
		populate(value.Index(0))
	default:
	}
}

func fieldsOf(file *spec.Cluster, visit func(string, reflect.Value)) {
	walk("", reflect.ValueOf(file).Elem(), visit)
}

// A field that is said to be mapped must change the export when it is taken away,
// and one that has no counterpart must be listed when it is set.
func TestNoFieldIsDroppedSilently(t *testing.T) {
	var every spec.Cluster
	populate(reflect.ValueOf(&every).Elem())
	type place struct{ file, field string }
	all, set := fieldMappings(), map[string][]place{}
	for _, name := range []string{"minimal", "metadata", "vip", "existing", "full", "controller"} {
		fieldsOf(load(name), func(field string, value reflect.Value) {
			if general := indexes.ReplaceAllString(field, ""); !value.IsZero() && !isNoOp(field, value) {
				set[general] = append(set[general], place{name, field})
			}
		})
	}
	for _, target := range targets {
		t.Run(target, func(t *testing.T) {
			t.Parallel()
			whole := map[string]*Tree{}
			fieldsOf(&every, func(field string, _ reflect.Value) {
				field = indexes.ReplaceAllString(field, "")
				mapping := mappingOf(all, target, field)
				// A new field needs no entry and no example.
				shown := mapping == unaffected || mapping == notExported && set[field] == nil || slices.ContainsFunc(set[field], func(at place) bool {
					if whole[at.file] == nil {
						whole[at.file] = must.Value(build(t, target, load(at.file)))
					}
					if mapping != mapped {
						return slices.Contains(whole[at.file].Notes, Note{at.field, mapping})
					}
					file := load(at.file)
					fieldsOf(file, func(other string, value reflect.Value) {
						if other == at.field {
							value.SetZero()
						}
					})
					// An export that cannot do without the field reads it too.
					tree, err := build(t, target, file)
					return err != nil || !reflect.DeepEqual(tree, whole[at.file])
				})
				switch {
				case shown:
				case set[field] == nil:
					t.Errorf("%s: no file in testdata sets it; add it to one, and map it or list it in fieldMappings", field)
				default:
					t.Errorf("%s leaves no trace in the export, though fieldMappings says: %s", field, mapping)
				}
			})
		})
	}
}

func TestAFieldThatNoExportKnowsIsNotExported(t *testing.T) {
	for _, c := range []struct{ target, field, want string }{
		{targetCAPI, "workers[1].flavor", mapped},
		{targetCAPI, "workers[1].novelty", notExported},
		{targetCAPI, "network.rules[0].novelty", notExported},
		{targetCAPI, "novelty.enabled", notExported},
		{targetKamaji, "talos.novelty", notTalos},
		{targetFlux, "workers[0].novelty", unaffected},
		{targetFlux, "addons[0].novelty", notExported},
	} {
		if got := mappingOf(fieldMappings(), c.target, c.field); got != c.want {
			t.Errorf("%s of %s: got %q, want %q", c.field, c.target, got, c.want)
		}
	}
}

func TestTheKnownFieldsOfASectionExist(t *testing.T) {
	var every spec.Cluster
	populate(reflect.ValueOf(&every).Elem())
	exists := map[string]bool{}
	fieldsOf(&every, func(field string, _ reflect.Value) { exists[indexes.ReplaceAllString(field, "")] = true })
	for section, fields := range sectionFields() {
		for field := range strings.FieldsSeq(fields) {
			if !exists[section+"."+field] {
				t.Errorf("the file has no field %s.%s", section, field)
			}
		}
	}
}
