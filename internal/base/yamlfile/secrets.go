package yamlfile

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/textfile"
)

// The tags by which a value comes from outside the file.
const (
	tagEnv  = "!env"
	tagFile = "!file"
)

// IsSecret reports whether a node is !env NAME or !file PATH.
func IsSecret(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && (node.Tag == tagEnv || node.Tag == tagFile)
}

// IsFile reports whether a node is !file PATH.
func IsFile(node *yaml.Node) bool { return IsSecret(node) && node.Tag == tagFile }

// Secrets resolves !env and !file.
type Secrets struct {
	// Texts are those that have been resolved, which no output may show.
	Texts []string
	// Withheld has nothing read: each secret gets a stand-in that follows from its name alone.
	Withheld bool
}

// Resolve gives a node for which IsSecret holds its text. Paths start at dir.
func (s *Secrets) Resolve(node *yaml.Node, dir string) *Fault {
	var text string
	var fault *Fault
	switch {
	case s.Withheld && (IsVariableName(node.Value) || node.Tag == tagFile && node.Value != ""):
		// This also passes where a key in base64 is wanted.
		sum := sha256.Sum256([]byte(node.Tag + " " + node.Value))
		text = base64.StdEncoding.EncodeToString(sum[:])
	case node.Tag == tagFile:
		text, fault = readFile(node, dir)
	default:
		text, fault = readVariable(node)
	}
	if fault != nil {
		return fault
	}
	node.Tag, node.Style, node.Value = "!!str", yaml.DoubleQuotedStyle, text
	s.Add(text)
	return nil
}

// Add records a secret text.
func (s *Secrets) Add(text string) {
	if text != "" && !slices.Contains(s.Texts, text) {
		s.Texts = append(s.Texts, text)
	}
}

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// IsVariableName reports whether a shell could export name.
func IsVariableName(name string) bool { return variableName.MatchString(name) }

func readVariable(node *yaml.Node) (string, *Fault) {
	name := node.Value
	if !IsVariableName(name) {
		return "", &Fault{node.Line, "!env needs the name of an environment variable", "Write it as !env NAME, with no $."}
	}
	text := os.Getenv(name)
	switch {
	case text == "":
		// CI systems give a secret that they lack as an empty variable.
		return "", &Fault{node.Line, fmt.Sprintf("the variable %s is not set, or is empty", name), "Export it, and run the command again."}
	case !utf8.ValidString(text):
		return "", &Fault{node.Line, fmt.Sprintf("the variable %s is not UTF-8", name), "Give binary data in base64."}
	}
	return text, nil
}

func readFile(node *yaml.Node, dir string) (string, *Fault) {
	const next = "Write it as !file PATH. The path starts at the folder of the file that names it."
	if node.Value == "" {
		return "", &Fault{node.Line, "!file needs a path", next}
	}
	path := ResolvePath(dir, node.Value)
	content, err := textfile.Read(path)
	if err != nil {
		return "", &Fault{node.Line, err.Error(), next}
	}
	text := string(content)
	if strings.TrimSpace(text) == "" {
		return "", &Fault{node.Line, path + " is empty", "Save the secret in that file."}
	}
	return withoutLoneLineEnd(text), nil
}

// withoutLoneLineEnd drops the line end that an editor adds to a password. A key of several lines needs its last one.
func withoutLoneLineEnd(text string) string {
	if line := strings.TrimRight(text, "\n"); !strings.Contains(line, "\n") {
		return line
	}
	return text
}

// FileKeeps reports whether !file gives back a text that was saved as it is.
func FileKeeps(text string) bool {
	read, err := textfile.Decode([]byte(text))
	return err == nil && strings.TrimSpace(text) != "" && withoutLoneLineEnd(string(read)) == text
}

// Folder returns where the paths in a file start. For a pipe, that is the working directory.
func Folder(file string) string {
	if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() && filepath.Dir(file) != "/dev" {
		return filepath.Dir(file)
	}
	return ""
}

// ResolvePath returns what a path in a file means: relative to dir, or with ~/
// to the home folder. An empty path stays empty.
func ResolvePath(dir, path string) string {
	if rest, ok := strings.CutPrefix(filepath.ToSlash(path), "~/"); ok {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}
