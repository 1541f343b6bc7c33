package spec

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/invopop/jsonschema"
	checker "github.com/santhosh-tekuri/jsonschema/v6"
	"sigs.k8s.io/yaml"
)

var update = flag.Bool("update", false, "write cluster.schema.json anew")

// generateSchema lives in a test so that the plugins need not link a Go parser.
func generateSchema(t *testing.T) []byte {
	t.Helper()
	anyOf := func(types ...string) (choices []*jsonschema.Schema) {
		for _, name := range types {
			choices = append(choices, &jsonschema.Schema{Type: name})
		}
		return choices
	}
	reflector := jsonschema.Reflector{DoNotReference: true, Mapper: func(t reflect.Type) *jsonschema.Schema {
		switch t {
		case reflect.TypeFor[Patch]():
			return &jsonschema.Schema{AnyOf: anyOf("string", "object")}
		case reflect.TypeFor[GiB]():
			return &jsonschema.Schema{AnyOf: []*jsonschema.Schema{{Type: "integer", Minimum: "10"}, {Type: "string", Pattern: `^[0-9]+ ?([GT]i?B?)?$`}}}
		}
		return nil
	}}
	if err := reflector.AddGoComments(reflect.TypeFor[Cluster]().PkgPath(), "."); err != nil {
		t.Fatal(err)
	}
	root := reflector.Reflect(&Cluster{})
	root.ID, root.Title, root.Description = SchemaURL, "cluster.yaml", "A Talos Kubernetes cluster on OpenStack."
	root.PatternProperties = map[string]*jsonschema.Schema{"^x-": {Description: "Ignored. A place for YAML anchors."}}

	var refine func(s *jsonschema.Schema, parent string)
	refine = func(s *jsonschema.Schema, parent string) {
		if s.Items != nil {
			refine(s.Items, parent)
		}
		if s.Properties == nil {
			return
		}
		for pair := s.Properties.Oldest(); pair != nil; pair = pair.Next() {
			name, field := pair.Key, pair.Value
			// A comment starts with the Go name; the reader knows the field by its key.
			_, rest, _ := strings.Cut(strings.Join(strings.Fields(field.Description), " "), " ")
			if rest == "" {
				t.Errorf("%s.%s has no comment", parent, name)
			}
			field.Description = name + " " + rest
			field.Enum = map[string][]any{
				"apiVersion": {APIVersion}, "kind": {Kind}, "architecture": {"amd64", "arm64"},
				"mode":         {ModeAuto, ModeLoadBalancer, ModeVIP, ModeDirect},
				"protocol":     {"tcp", "udp", "sctp", "icmp", "any"},
				"antiAffinity": {AntiAffinitySoft, AntiAffinityHard, AntiAffinityNone},
			}[name]
			switch name {
			case "preset":
				field.Enum = []any{PresetCertManager, PresetMetricsServer, PresetEnvoyGateway, PresetFlux, PresetKamaji}
			case "podSecurity":
				field.Enum = []any{"privileged", "baseline", "restricted"}
			case "name":
				field.Pattern = dnsLabel.String()
				if parent == "cni" {
					field.Enum = []any{CNIFlannel, CNICilium, CNICalico, CNIKubeOVN, CNINone}
				}
			case "count":
				field.Minimum = "0"
				if parent == "controlPlane" {
					field.Enum = []any{1, 3, 5, 7}
				}
			case "allow", "allowKubernetes", "allowTalos", "from":
				field.MinItems = new(uint64(1))
			case "ports", "flavor":
				field.Type, field.AnyOf = "", anyOf("string", "integer")
			}
			refine(field, name)
		}
	}
	refine(root, "")
	allowLayers(root)
	text, err := json.MarshalIndent(root, "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	return append(text, '\n')
}

// allowLayers adds extends and $patch. Only a file without extends must have the required fields.
func allowLayers(root *jsonschema.Schema) {
	directives := map[string]*jsonschema.Schema{`^\$patch$`: {Enum: []any{directiveDelete, directiveReplace}}}
	deletion := &jsonschema.Schema{Const: map[string]string{keyDirective: directiveDelete}}
	deleted := &jsonschema.Schema{Ref: "#/$defs/deleted"}
	// relax returns the demands that it has taken out of a schema, or nil.
	var relax func(s *jsonschema.Schema) *jsonschema.Schema
	relax = func(s *jsonschema.Schema) *jsonschema.Schema {
		demands := &jsonschema.Schema{Required: s.Required}
		s.Required = nil
		switch {
		case s.Properties != nil:
			below := jsonschema.NewProperties()
			for pair := s.Properties.Oldest(); pair != nil; pair = pair.Next() {
				if inner := relax(pair.Value); inner != nil {
					below.Set(pair.Key, inner)
					demands.Properties = below
				}
			}
			s.PatternProperties = directives
		case s.Type == "object":
			if entry := s.AdditionalProperties; entry != nil {
				relax(entry)
				s.PatternProperties = directives
			}
		default:
			if s.Items != nil && s.Items.Properties != nil {
				demands.Items = relax(s.Items)
			}
			plain := *s
			plain.Description = ""
			*s = jsonschema.Schema{Description: s.Description, AnyOf: []*jsonschema.Schema{&plain, deleted}}
		}
		if demands.Required == nil && demands.Properties == nil && demands.Items == nil {
			return nil
		}
		return demands
	}
	patterns := root.PatternProperties
	root.If, root.Else = &jsonschema.Schema{Required: []string{keyExtends}}, relax(root)
	root.PatternProperties, root.Definitions = patterns, jsonschema.Definitions{"deleted": deletion}
	root.Properties.Set(keyExtends, &jsonschema.Schema{
		Description: "extends lists the files that this one is laid over, relative to its folder. Later ones win.",
		AnyOf:       []*jsonschema.Schema{{Type: "array", Items: &jsonschema.Schema{Type: "string"}}, {Type: "string"}},
	})
}

func TestSchemaIsCurrent(t *testing.T) {
	want := generateSchema(t)
	if *update {
		if err := os.WriteFile("cluster.schema.json", want, 0o644); err != nil {
			t.Fatal(err)
		}
	} else if !bytes.Equal(Schema(), want) {
		t.Error("cluster.schema.json is stale; run `go generate ./pkg/spec`")
	}
}

func readPage(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile("../../docs/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// examples returns the YAML blocks of the pages on the cluster file, each completed to a whole file.
func examples(t *testing.T) []string {
	t.Helper()
	var all []string
	pages := readPage(t, "configuration.md") + readPage(t, "air-gap.md") + readPage(t, "addons.md")
	for _, block := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(pages, -1) {
		text := block[1]
		if !strings.Contains(text, "apiVersion: "+APIVersion) {
			text = header + text
		}
		if !strings.Contains(text, "controlPlane:") {
			text += controlPlane
		}
		all = append(all, text)
	}
	if len(all) < 6 {
		t.Fatalf("found only %d examples", len(all))
	}
	return all
}

func TestSchemaJudgesFiles(t *testing.T) {
	document, err := checker.UnmarshalJSON(bytes.NewReader(Schema()))
	if err != nil {
		t.Fatal(err)
	}
	compiler := checker.NewCompiler()
	if err := compiler.AddResource(SchemaURL, document); err != nil {
		t.Fatal(err)
	}
	compiled, err := compiler.Compile(SchemaURL)
	if err != nil {
		t.Fatal(err)
	}
	judge := func(text string) error {
		var value any
		if err := yaml.Unmarshal([]byte(text), &value); err != nil {
			t.Fatal(err)
		}
		return compiled.Validate(value)
	}
	for _, text := range append(examples(t), append(layeredExample(t), fullExample(t))...) {
		if err := judge(text); err != nil {
			t.Errorf("%v in\n%s", err, text)
		}
	}
	for _, text := range []string{
		header, minimal + "wokers: []", minimal + "endpoint: {mode: lb}", header + "controlPlane: {flavor: a, count: 2}",
		minimal + "workers: [{name: a}]", extendsBase + "wokers: []", extendsBase + "controlPlane: {disk: {$patch: remove}}",
	} {
		if judge(text) == nil {
			t.Errorf("the schema accepts\n%s", text)
		}
	}
}

func TestReferenceExamplesLoad(t *testing.T) {
	for _, text := range examples(t) {
		mustLoad(t, text)
	}
}

// layeredExample returns the base and the cluster file of the page on extends.
func layeredExample(t *testing.T) (files []string) {
	t.Helper()
	for _, block := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(readPage(t, "extends.md"), -1) {
		files = append(files, block[1])
	}
	return files
}

func TestLayeredExampleLoads(t *testing.T) {
	files := layeredExample(t)
	inRepository(t, "base.yaml", files[0], prodFile, files[1], "patches/sysctl.yaml", "debug: true")
	if c := loadFlattened(t, prodFile); len(c.Workers) != 1 || *c.Workers[0].Count != 6 || c.ControlPlane.Disk != 0 {
		t.Errorf("got %+v", c)
	}
}

func TestReferenceHasEveryField(t *testing.T) {
	documented := map[string]bool{}
	for _, row := range regexp.MustCompile("(?m)^\\| `([^`]+)` \\|").FindAllStringSubmatch(readPage(t, "configuration.md"), -1) {
		documented[row[1]] = true
	}
	var walk func(field string, of reflect.Type)
	walk = func(field string, of reflect.Type) {
		for name, known := range fieldsOf(of) {
			path, inner := child(field, name), known.Type
			if _, shared := fieldsOf(reflect.TypeFor[Machine]())[name]; shared && len(known.Index) > 1 {
				path = "POOL." + name
			}
			if inner.Kind() == reflect.Pointer {
				inner = inner.Elem()
			} else if inner.Kind() == reflect.Slice && inner.Elem().Kind() == reflect.Struct && inner != reflect.TypeFor[[]Patch]() {
				path, inner = path+"[]", inner.Elem()
			}
			if inner.Kind() == reflect.Struct {
				walk(path, inner)
			} else if _, ok := documented[path]; !ok {
				t.Errorf("docs/configuration.md lacks a row for %s", path)
			}
			if documented[path] {
				documented[path] = false
			}
		}
	}
	walk("", reflect.TypeFor[Cluster]())
	for path, left := range documented {
		if left {
			t.Errorf("docs/configuration.md has a row for %s, which is no field", path)
		}
	}
}
