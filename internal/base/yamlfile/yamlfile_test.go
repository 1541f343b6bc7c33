package yamlfile_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
)

func TestFaultsHaveTheirOwnLine(t *testing.T) {
	const indent = "not valid YAML: the line is indented with a tab or a no-break space"
	bomb := "a0: &a0 [x, x]\n"
	for i := 1; i < 40; i++ {
		bomb += fmt.Sprintf("a%d: &a%d [*a%d, *a%[3]d]\n", i, i, i-1)
	}
	for text, want := range map[string]string{
		"a: b\n# *hunter2\nc: *hunter2\nd: e\n":       "f:3: not valid YAML: an alias has no anchor",
		"x: y\na:\n  b:\n    c: d\n   e: f\ng: h\n":   "f:5: not valid YAML: did not find expected key",
		"x: y\na: 'hunter2\nb: c\n":                   "f:2: not valid YAML",
		"a: |\n  make:\n  \tall\nb: @hunter2\n":       "f:4: not valid YAML: found character",
		"a:\n  b: c\n\td: e\n":                        "f:3: " + indent,
		"a:\n\u00a0\u00a0b: c\n":                      "f:2: " + indent,
		"a:\n\u00a0 b:\n\u00a0 \u00a0 c: d\n":         "f:2: " + indent,
		"a:\n  - b\n  \u00a0 - c\n":                   "f:3: " + indent,
		"a: b\nc:\u00a0d\ne: f\n":                     "f:2: not valid YAML: a no-break space",
		"a: b\nc: hunter2\u00a0\n":                    "f:2: not valid YAML: a no-break space",
		"a: b\nc: \x00\nd: e\n":                       "f:2: not valid YAML: the line holds a control character",
		"a: b\nc: !hunter2\n":                         `f:2: a value starts with "!"`,
		"a: b\nc: !!hunter2\n":                        `f:2: a value starts with "!"`,
		"a: b\nc: &hunter2\n":                         `f:2: a value starts with "&"`,
		"a: !env B\n":                                 "f:1: !env is not read",
		"a: {<<: [b]}\n":                              "f:1: only mappings can be merged",
		"---\n# c\n---\na: b\n---\n\n---\nc: hunter2": "f:8: a second document",
		"a: " + strings.Repeat("[", 20000):            "f:1: values are nested deeper",
		bomb:                                          "beyond the limit of 100000 values",
	} {
		_, fault := new(yamlfile.Parser).Mapping([]byte(text))
		if fault == nil {
			t.Errorf("%.80q was read", text)
		} else if got := fault.In("f").Error(); !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%.80q: got %q, want %q", text, got, want)
		}
	}
}

func TestNoBreakSpacesInTextStay(t *testing.T) {
	root, fault := new(yamlfile.Parser).Mapping([]byte("a: 5\u00a0km # so\u00a0\nb: '\u00a0'\nc: |\n  \u00a0d\n"))
	if fault != nil {
		t.Fatal(fault.Cause)
	}
	if got := root.Content[1].Value + root.Content[3].Value + root.Content[5].Value; got != "5\u00a0km\u00a0\u00a0d\n" {
		t.Errorf("got %q", got)
	}
}

func TestExpandKeepsCommentsAndTakesAnySize(t *testing.T) {
	var document yaml.Node
	text := "# note\na: &a {b: c}\nd: {<<: *a, e: f}\ng: " + strings.Repeat("x", 5<<20) + "\n"
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		t.Fatal(err)
	}
	root, fault := yamlfile.Expand(document.Content[0])
	if fault != nil {
		t.Fatal(fault.Cause)
	}
	if got, err := yaml.Marshal(root); err != nil || !strings.HasPrefix(string(got), "# note\na: {b: c}\nd: {e: f, b: c}\n") {
		t.Errorf("got %.80q, %v", got, err)
	}
}

func TestSecrets(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{"line": "\ufeff pass word\r\n", "key": "a\nb\n", "blank": "\n", "binary": "\xff"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("SET", "true")
	t.Setenv("EMPTY", "")
	for written, want := range map[string]struct{ text, fault string }{
		"!env SET":     {text: "true"},
		"!file line":   {text: " pass word"},
		"!file key":    {text: "a\nb\n"},
		"!env EMPTY":   {fault: "the variable EMPTY is not set, or is empty"},
		"!env $SET":    {fault: "needs the name of an environment variable"},
		"!file":        {fault: "needs a path"},
		"!file gone":   {fault: filepath.Join(dir, "gone")},
		"!file blank":  {fault: "blank is empty"},
		"!file binary": {fault: "is not UTF-8"},
	} {
		parser := yamlfile.Parser{SecretTags: true}
		root, fault := parser.Mapping([]byte("a: " + written))
		if fault != nil {
			t.Fatal(fault.Cause)
		}
		var secrets yamlfile.Secrets
		value := root.Content[1]
		fault = secrets.Resolve(value, dir)
		if want.fault != "" && (fault == nil || !strings.Contains(fault.Cause, want.fault)) {
			t.Errorf("%s: got %v, want %q", written, fault, want.fault)
		} else if want.fault == "" && (fault != nil || value.Tag != "!!str" || value.Value != want.text || secrets.Texts[0] != want.text) {
			t.Errorf("%s: got %q, %v", written, value.Value, fault)
		}
	}
}

func FuzzWhatIsReadIsWrittenBack(f *testing.F) {
	for _, seed := range []string{
		"a: &a {b: [c, 1.30, '007', ~]}\nd: {<<: *a}\n", "---\n# c\n---\n- |\n  a\n\n   b\n- >-\n  c\n---\nd:\n", "a: !env B\n\tc", "a:\u00a0b", "&a [*a]",
	} {
		f.Add(seed)
	}
	read := func(text []byte) (values []string, documents []*yaml.Node, fault *yamlfile.Fault) {
		parser := yamlfile.Parser{SecretTags: true}
		documents, fault = parser.Documents(text)
		for _, document := range documents {
			for _, entry := range yamlfile.Entries(document, "") {
				values = append(values, entry.Field, entry.Value.Value)
			}
		}
		return values, documents, fault
	}
	f.Fuzz(func(t *testing.T, text string) {
		want, documents, fault := read([]byte(text))
		if fault != nil && (fault.Line < 1 || fault.Next == "") {
			t.Fatalf("no line or next step: %+v", fault)
		}
		if len(documents) == 0 {
			return
		}
		written, err := yamlfile.Encode(documents...)
		if got, _, fault := read(written); err != nil || fault != nil || fmt.Sprintf("%q", got) != fmt.Sprintf("%q", want) {
			t.Fatalf("got %q, %v, %v from %q, want %q", got, err, fault, written, want)
		}
	})
}

func TestATreeIsEditedInPlace(t *testing.T) {
	roots, err := yamlfile.Split([]byte("a:\n  b: 1 # stays\n  c: 2\nd: null\n"))
	if err != nil {
		t.Fatal(err)
	}
	root := roots[0]
	if got := yamlfile.Text(root, "a", "b") + yamlfile.Text(root, "d") + yamlfile.Text(root, "a", "b", "below"); got != "1" {
		t.Errorf("a value, a null and a missing key read as %q", got)
	}
	yamlfile.Set(yamlfile.Get(root, "a"), "b", "no")
	yamlfile.Unset(yamlfile.Get(root, "a"), "c", "missing")
	yamlfile.Unset(yamlfile.Get(root, "missing"), "a")
	yamlfile.Set(yamlfile.Child(root, "d", yaml.MappingNode), "e", true)
	const want = "a:\n  b: \"no\" # stays\nd:\n  e: true\n"
	if text, err := yamlfile.Join(root); err != nil || string(text) != want {
		t.Errorf("got %v and:\n%s", err, text)
	}
}
