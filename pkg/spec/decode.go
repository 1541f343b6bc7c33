package spec

import (
	"fmt"
	"maps"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
)

// decoder fills the types from a YAML tree. The library's own decoder would neither name the field of an error, nor
// keep its line for errors found later.
type decoder validator

// looksLikeCluster reports whether a document is meant as a cluster file. It spares the user a list of unknown fields
// for a clouds.yaml, a kubeconfig or another tool's manifest that was named by mistake.
func looksLikeCluster(root *yaml.Node) bool {
	if root.Kind != yaml.MappingNode {
		return false
	}
	for pair := range slices.Chunk(root.Content, 2) {
		key, value := strings.ToLower(pair[0].Value), strings.ToLower(pair[1].Value)
		if key == "controlplane" || key == "workers" || key == keyExtends || key == "apiversion" && strings.HasPrefix(value, "openstack-talos") {
			return true
		}
	}
	return false
}

var takesSecret = regexp.MustCompile(`^` + inS3Login + `$`)

func (d decoder) value(node *yaml.Node, field string, into reflect.Value) {
	if target, ok := into.Addr().Interface().(*any); ok {
		d.resolveSecrets(node, field)
		*target = yamlfile.Values(node, helmValue)
		return
	}
	if yamlfile.IsNull(node) {
		d.rejectEmpty(field, into.Type())
		return
	}
	if yamlfile.IsSecret(node) && !takesSecret.MatchString(field) {
		d.add(field, "Write the value itself.", "%s can stand only for a single value within values or a patch, or for the login to S3", node.Tag)
		return
	}
	if yamlfile.IsSecret(node) {
		if fault := d.c.source.secrets.Resolve(node, d.source.fileAt(0).dir); fault != nil {
			d.addAt(fault.Line, field, fault.Next, "%s", fault.Cause)
			return
		}
	}
	if target, ok := into.Addr().Interface().(*Patch); ok {
		d.patch(node, field, target)
		return
	}
	switch into.Kind() {
	case reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		d.value(node, field, into.Elem())
	case reflect.Struct:
		d.object(node, field, into)
	case reflect.Map:
		d.mapping(node, field, into)
	case reflect.Slice:
		d.list(node, field, into)
	default:
		if d.expect(node, yaml.ScalarNode, field, "Write one value, and put it in quotes if it holds \": \" or brackets.") {
			d.scalar(node.Value, field, into)
		}
	}
}

// rejectEmpty reports a field with no value. If it were read as its default, a half-made edit of count or workers
// would remove servers.
func (d decoder) rejectEmpty(field string, t reflect.Type) {
	next := "Fill it in, or remove it."
	switch {
	case t.Kind() == reflect.Slice:
		next = "Fill it in, remove it, or write [] for an empty list."
	case t.Kind() == reflect.Pointer && t.Elem().Kind() == reflect.Struct:
		next = "Fill it in, remove it, or write {} to turn it on with its defaults."
	case strings.Contains(field, ".labels."):
		next = `Fill it in, or write "" for a label with an empty value.`
	}
	if len(d.source.files) > 1 {
		next += " To drop a base's value, write {$patch: delete}."
	}
	d.add(field, next, "is empty")
}

// resolveSecrets resolves !env and !file in Helm values. It also reports a key with no value, which Helm would take as
// an order to drop the chart's default.
func (d decoder) resolveSecrets(node *yaml.Node, field string) {
	for _, entry := range yamlfile.Entries(node, field) {
		if entry.Field != field && len(d.source.files) > 1 {
			// Each value may be another file's.
			d.source.lines[entry.Field] = entry.Line
		}
		if yamlfile.IsBlank(entry.Value) {
			d.addAt(entry.Line, entry.Field, "Fill it in, remove it, or write null to drop the chart's default.", "is empty")
		} else if yamlfile.IsSecret(entry.Value) {
			if fault := d.c.source.secrets.Resolve(entry.Value, d.source.fileAt(0).dir); fault != nil {
				d.addAt(fault.Line, entry.Field, fault.Next, "%s", fault.Cause)
			}
		}
	}
}

func (d decoder) expect(node *yaml.Node, kind yaml.Kind, field, next string) bool {
	if node.Kind != kind {
		d.add(field, next, "must be %s, not %s", yamlfile.KindName(kind), yamlfile.KindName(node.Kind))
	}
	return node.Kind == kind
}

// fieldsOf maps the keys of a struct, embedded ones included, to their fields.
func fieldsOf(t reflect.Type) map[string]reflect.StructField {
	fields := map[string]reflect.StructField{}
	for _, field := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			fields[name] = field
		}
	}
	return fields
}

func (d decoder) object(node *yaml.Node, field string, into reflect.Value) {
	fields := fieldsOf(into.Type())
	names := slices.Sorted(maps.Keys(fields))
	if !d.expect(node, yaml.MappingNode, field, "Its fields are: "+strings.Join(names, ", ")+".") {
		return
	}
	if field == "" {
		names = append(names, keyExtends)
	}
	var meant []string
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := pair[0], pair[1]
		path := child(field, key.Value)
		if known, ok := fields[key.Value]; ok {
			d.source.lines[path] = key.Line
			// A template leaves "" where its variable is not set.
			if value.Tag == "!!str" && strings.TrimSpace(value.Value) == "" {
				d.rejectEmpty(path, known.Type)
			}
			d.value(value, path, into.FieldByIndex(known.Index))
			continue
		}
		next := "The fields here are: " + strings.Join(names, ", ") + "."
		// A missing plural is likelier than a field from another section.
		if homes := fieldsNamed(key.Value, "", reflect.TypeFor[Cluster]()); len(homes) > 0 && !slices.Contains(names, key.Value+"s") {
			next = "Check the indentation: this field is known as " + strings.Join(homes, " and ") + "."
		} else if closest := problem.Closest(truncate(key.Value), names); closest != "" {
			next = fmt.Sprintf("Did you mean %q?", closest)
			meant = append(meant, child(field, closest))
		} else if field == "talos.tailscale" {
			next = "The key never stands in this file. Use authKeyEnv or authKeyFile."
		}
		d.addAt(key.Line, path, next, "unknown field")
	}
	for _, path := range meant {
		if _, written := d.source.lines[path]; !written {
			d.reported[path] = true
		}
	}
}

// fieldsNamed lists the places below a type where a key is a field.
func fieldsNamed(key, field string, t reflect.Type) []string {
	switch t.Kind() {
	case reflect.Pointer:
		return fieldsNamed(key, field, t.Elem())
	case reflect.Slice:
		return fieldsNamed(key, field+"[]", t.Elem())
	case reflect.Struct:
		var homes []string
		for name, known := range fieldsOf(t) {
			if name == key {
				homes = append(homes, child(field, name))
			}
			homes = append(homes, fieldsNamed(key, child(field, name), known.Type)...)
		}
		slices.Sort(homes)
		return homes
	}
	return nil
}

func (d decoder) mapping(node *yaml.Node, field string, into reflect.Value) {
	if !d.expect(node, yaml.MappingNode, field, "Write it as {KEY: VALUE}.") {
		return
	}
	into.Set(reflect.MakeMap(into.Type()))
	for pair := range slices.Chunk(node.Content, 2) {
		key, entry := pair[0], reflect.New(into.Type().Elem()).Elem()
		d.source.lines[child(field, key.Value)] = key.Line
		d.value(pair[1], child(field, key.Value), entry)
		into.SetMapIndex(reflect.ValueOf(key.Value), entry)
	}
}

func (d decoder) list(node *yaml.Node, field string, into reflect.Value) {
	if !d.expect(node, yaml.SequenceNode, field, "Start each entry with \"- \", or write [A, B].") {
		return
	}
	into.Set(reflect.MakeSlice(into.Type(), len(node.Content), len(node.Content)))
	for i, entry := range node.Content {
		d.source.lines[item(field, i)] = entry.Line
		d.value(entry, item(field, i), into.Index(i))
	}
}

var (
	wholeNumber = regexp.MustCompile(`^([-+]?\d{1,9})(?:\.0+)?$`)
	size        = regexp.MustCompile(`^(?i)([-+]?\d{1,6})(?:\.0+)? ?(?:(g|t)i?b?)?$`)
)

// scalar decodes a single value from its text as written, so that 1.30 and 007 reach a string unchanged.
func (d decoder) scalar(text, field string, into reflect.Value) {
	switch into.Kind() {
	case reflect.String:
		into.SetString(strings.TrimSpace(text))
	case reflect.Bool:
		value, ok := boolean(text)
		if !ok {
			d.add(field, "Write true or false.", "%q is not a truth value", truncate(text))
		}
		into.SetBool(value)
	default:
		form, what, next := wholeNumber, "a whole number", "Write up to nine digits, such as 3."
		if into.Type() == reflect.TypeFor[GiB]() {
			// Cinder counts in GiB and calls them GB, so both mean the same here.
			form, what, next = size, "a size", "Write whole GiB, as 40 or 40Gi."
		}
		parts := form.FindStringSubmatch(strings.TrimSpace(text))
		if parts == nil {
			d.add(field, next, "%q is not %s", truncate(text), what)
			return
		}
		number, _ := strconv.ParseInt(parts[1], 10, 64)
		if form == size && strings.EqualFold(parts[2], "t") {
			number *= 1024
		}
		into.SetInt(number)
	}
}

func boolean(text string) (value, ok bool) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, true
	case "false", "no", "off":
		return false, true
	}
	return false, false
}

// helmValue types a single value as Helm would, except that a number stays text if
// reading it would change its spelling, as with the image tag 1.30.
func helmValue(node *yaml.Node) any {
	switch {
	case yamlfile.IsNull(node):
		return nil
	case node.Style != 0 && node.Tag == "!!str":
		return node.Value
	}
	if value, ok := boolean(node.Value); ok {
		return value
	}
	if number, err := strconv.ParseInt(node.Value, 10, 64); err == nil && strconv.FormatInt(number, 10) == node.Value {
		return number
	}
	number, err := strconv.ParseFloat(node.Value, 64)
	if err == nil && math.Abs(number) < 1e15 && strconv.FormatFloat(number, 'f', -1, 64) == node.Value {
		return number
	}
	return node.Value
}
