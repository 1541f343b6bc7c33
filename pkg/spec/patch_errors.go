package spec

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"go.yaml.in/yaml/v3"
	talosyaml "go.yaml.in/yaml/v4"

	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
)

const (
	notAPatch       = "this is not a Talos patch"
	howPatchesStart = "A patch starts with machine:, with cluster:, or with apiVersion: and kind:."
)

var (
	documentLine = regexp.MustCompile(`(?:\(|at )line (\d+)`)
	unknownKind  = regexp.MustCompile(`"([^"]*)" "[^"]*": not registered`)
	wantedType   = regexp.MustCompile(`(?s)^cannot construct .* into (\S+)`)
	listIndex    = regexp.MustCompile(`\[\d+\]`)
	// Machinery's errors quote values, and so perhaps a password. Their lines and Go types mean nothing to the user.
	parserNoise = regexp.MustCompile("(?s) ?`.*`| ?\".*\"|error decoding [^:]*:|yaml:|construct errors:| ?(\\(|at )?line \\d+\\)?")
)

// checkWithTalos loads text with Talos's library, and rewords an error in terms of documents, from which text was
// written.
func checkWithTalos(text []byte, documents []*yaml.Node, secrets *yamlfile.Secrets) *yamlfile.Fault {
	_, err := configloader.NewFromBytes(text, configloader.WithAllowPatchDelete())
	if err == nil {
		return nil
	}
	if errors.Is(err, configloader.ErrNoConfig) {
		return emptyPatch()
	}
	written, given := failedDocument(err, text, documents)
	fault := &yamlfile.Fault{Line: written[0].Line, Cause: "the patch is not valid: " + sanitize(err), Next: "Compare it with the Talos configuration reference."}
	_, unknownKeys, hasUnknownKeys := strings.Cut(err.Error(), "unknown keys found during decoding:")
	var mistyped *talosyaml.LoadError
	switch kind := unknownKind.FindStringSubmatch(err.Error()); {
	case hasUnknownKeys:
		fault.Cause = "the patch has a field that Talos does not know"
		if entry, found := firstUnknownKey(unknownKeys, written); found {
			fault.Line, fault.Cause = entry.Line, fault.Cause+": "+entry.Field
		}
	case errors.As(err, &mistyped):
		at := slices.IndexFunc(given, func(e yamlfile.Entry) bool {
			return e.Field != "" && e.Value.Line == mistyped.Line && e.Value.Column == mistyped.Column
		})
		// A stand-in cannot have the form of every field, such as an address.
		if at >= 0 && secrets.Withheld && slices.Contains(secrets.Texts, written[at].Value.Value) {
			return nil
		}
		if at >= 0 {
			fault.Line, fault.Cause = written[at].Line, written[at].Field+" "+explainValue(mistyped.Err, written[at].Value)
		}
	case kind != nil:
		fault.Cause = fmt.Sprintf("the patch has a document of the unknown kind %q", truncate(kind[1]))
		fault.Next = "Check its kind and apiVersion. For the documents that Talos 1.14 added, use the v1alpha1 fields, which 1.14 still accepts."
	case strings.HasSuffix(err.Error(), "missing kind"):
		fault.Cause, fault.Next = notAPatch, howPatchesStart
	case strings.HasPrefix(err.Error(), "duplicate document"):
		fault.Cause, fault.Next = "an earlier document of the patch has the same kind and name", "Join the two, or make two patches of them."
	}
	return fault
}

// failedDocument returns the entries of the document that err is about: as the
// user wrote them and, in the same order, as Talos was given them.
func failedDocument(err error, text []byte, documents []*yaml.Node) (written, given []yamlfile.Entry) {
	reread, _ := new(yamlfile.Parser).Documents(text)
	if len(reread) != len(documents) {
		return yamlfile.Entries(documents[0], ""), nil
	}
	at := 0
	if match := documentLine.FindStringSubmatch(err.Error()); match != nil {
		line, _ := strconv.Atoi(match[1])
		at = max(slices.IndexFunc(reread, func(document *yaml.Node) bool { return document.Line >= line }), 0)
	}
	return yamlfile.Entries(documents[at], ""), yamlfile.Entries(reread[at], "")
}

// firstUnknownKey finds the entry of the first unknown key. Machinery lists those keys as YAML, without the valid
// items of lists.
func firstUnknownKey(unknownKeys string, written []yamlfile.Entry) (yamlfile.Entry, bool) {
	listed, fault := new(yamlfile.Parser).Mapping([]byte(unknownKeys))
	if fault != nil {
		return yamlfile.Entry{}, false
	}
	entries := yamlfile.Entries(listed, "")
	leaf := entries[slices.IndexFunc(entries, func(e yamlfile.Entry) bool { return len(e.Value.Content) == 0 })]
	at := slices.IndexFunc(written, func(e yamlfile.Entry) bool {
		return listIndex.ReplaceAllString(e.Field, "") == listIndex.ReplaceAllString(leaf.Field, "")
	})
	return written[max(at, 0)], at > 0
}

func explainValue(err error, value *yaml.Node) string {
	match := wantedType.FindStringSubmatch(err.Error())
	if match == nil {
		return "is not valid: " + sanitize(err)
	}
	switch goType := match[1]; {
	case strings.HasPrefix(goType, "map["):
		return "must be a mapping"
	case strings.HasPrefix(goType, "[]"):
		return "must be a list"
	case goType == "string":
		return "must be a single value"
	case goType == "bool":
		return "must be true or false"
	case goType == "time.Duration":
		return "must be a time with its unit, such as 30s"
	case strings.HasPrefix(strings.TrimPrefix(goType, "u"), "int"):
		return "must be a whole number within its range"
	case value.Kind == yaml.ScalarNode:
		return "cannot be this single value"
	}
	return "cannot be " + yamlfile.KindName(value.Kind)
}

func sanitize(err error) string {
	return strings.Trim(strings.Join(strings.Fields(parserNoise.ReplaceAllString(err.Error(), "")), " "), ": ")
}
