package spec

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

const maxFindings = 50

// inS3Login matches the fields that take !env and !file as values and patches do.
const inS3Login = `(?:backup|state)\.s3\.(accessKeyID|secretAccessKey|caCert)`

var inValuesOrPatches = regexp.MustCompile(`^(` + patchList + `|(ccm|csi|cni|controller|addons\[\d+\])\.values|` + inS3Login + `)($|[.\[])`)

// findings collects every validation error of one file.
type findings struct {
	source source
	list   []finding
	// ignored is the first error that a lenient load keeps off the list.
	ignored error
	// reported holds the fields that have been reported, so that one mistake
	// does not return as its consequences.
	reported map[string]bool
	// inline holds the patches that stand in the file, by field, for the sake of their lines.
	inline map[string]*yaml.Node
}

type finding struct {
	line int
	err  error
}

func newFindings(s source) *findings {
	return &findings{source: s, reported: map[string]bool{}, inline: map[string]*yaml.Node{}}
}

// add reports a field, unless it or a parent has been reported already.
func (f *findings) add(field, next, format string, args ...any) {
	switch line := f.source.line(field); {
	case f.isReported(field):
	case len(f.reported) > maxFindings:
		// locate reads all fields, which takes too long for each of a huge file's errors.
		f.addAt(line, field, next, format, args...)
	default:
		f.record(line, f.source.locate(field), field, next, fmt.Errorf(format, args...))
	}
}

func (f *findings) addAt(line int, field, next, format string, args ...any) {
	f.record(line, f.source.place(line, field), field, next, fmt.Errorf(format, args...))
}

func (f *findings) record(line int, place, field, next string, cause error) {
	f.reported[field] = true
	err := problem.Usage("%s: %w", place, cause).Next("%s", next)
	if f.source.lenient && inValuesOrPatches.MatchString(field) {
		f.ignored = cmp.Or(f.ignored, error(err))
		return
	}
	f.list = append(f.list, finding{line, err})
}

func (f *findings) isReported(field string) bool {
	for ; field != ""; field = parentOf(field) {
		if f.reported[field] {
			return true
		}
	}
	return false
}

// err returns the findings in the order of their lines, or nil.
func (f *findings) err() error {
	if len(f.list) == 0 {
		return nil
	}
	slices.SortStableFunc(f.list, func(a, b finding) int { return cmp.Compare(a.line, b.line) })
	var all validationErrors
	for _, found := range f.list[:min(len(f.list), maxFindings)] {
		all = append(all, found.err)
	}
	if more := len(f.list) - maxFindings; more > 0 {
		all = append(all, problem.Usage("%d more errors are not shown", more))
	}
	return all
}

// validationErrors is errors.Join for errors that are the user's to fix.
type validationErrors []error

func (e validationErrors) Error() string   { return errors.Join(e...).Error() }
func (e validationErrors) Unwrap() []error { return e }
func (validationErrors) Usage() bool       { return true }
