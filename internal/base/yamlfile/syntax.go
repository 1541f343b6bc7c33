package yamlfile

import (
	"bytes"
	"regexp"
	"slices"
	"sort"
	"strings"
)

const (
	notYAML      = "not valid YAML: "
	noBreakSpace = "\u00a0"
)

var (
	errorStart = regexp.MustCompile(`^yaml: (line \d+: )?`)
	oddIndent  = regexp.MustCompile(`^ *[\t\x{a0}]`)
	// To YAML a no-break space is a letter, so lines that were pasted from a web page parse, into something else.
	strayNoBreakSpace = regexp.MustCompile(`(^|[\s:-])\x{a0}|\x{a0}($|#)`)
)

func explainSyntax(text []byte, err error) *Fault {
	lines := slices.Collect(bytes.Lines(text))
	line := failingLine(lines, err)
	cause := errorStart.ReplaceAllString(err.Error(), "")
	switch {
	case strings.HasPrefix(cause, "unknown anchor"):
		// The parser quotes the name, which may be a password that starts with *.
		return &Fault{line, notYAML + "an alias has no anchor", "Define &NAME above *NAME, or put single quotes around a value that starts with *."}
	case strings.Contains(cause, "exceeded max depth"):
		return tooDeep(line)
	case strings.Contains(cause, "control characters"):
		return &Fault{line, notYAML + "the line holds a control character", "Check that it is the right file, and save it as UTF-8."}
	case bytes.HasPrefix(text, []byte("```")):
		return &Fault{1, notYAML + "it starts with a Markdown fence", "Remove the lines of backticks."}
	case oddIndent.Match(lines[line-1]):
		return badIndent(line)
	}
	// The parser may notice a no-break space only on the next line.
	for near := max(line-1, 1); near <= line; near++ {
		if code, _, _ := bytes.Cut(lines[near-1], []byte("#")); strayNoBreakSpace.Match(code) {
			return explainNoBreakSpace(text, near)
		}
	}
	return &Fault{line, notYAML + cause,
		"Check the indentation and brackets up to this line, and put single quotes around a value that holds punctuation, such as a password."}
}

// failingLine finds the fewest lines that fail as the whole text does. The library
// gives no line for some faults, and for others the start of the enclosing block.
func failingLine(lines [][]byte, err error) int {
	return 1 + sort.Search(len(lines)-1, func(last int) bool {
		_, early := Split(bytes.Join(lines[:last+1], nil))
		return early != nil && early.Error() == err.Error()
	})
}

func badIndent(line int) *Fault {
	return &Fault{line, notYAML + "the line is indented with a tab or a no-break space", "Indent with spaces."}
}

// explainNoBreakSpace points at the first one from a line on.
func explainNoBreakSpace(text []byte, from int) *Fault {
	fault := &Fault{from, notYAML + "a no-break space stands for a plain one", "Type a plain space in its place, or put the value in quotes."}
	for i, line := range slices.Collect(bytes.Lines(text)) {
		if i+1 < from || !bytes.Contains(line, []byte(noBreakSpace)) {
			continue
		}
		if oddIndent.Match(line) {
			return badIndent(i + 1)
		}
		fault.Line = i + 1
		break
	}
	return fault
}
