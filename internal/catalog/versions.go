// Package catalog owns every version pin, and all that depends on the versions of
// Talos and Kubernetes, so that supporting a new release is one change.
//
// The normal form of a Talos version has a leading v, and that of a Kubernetes
// version has none. Every function takes either.
package catalog

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// DefaultTalos is what a new cluster runs if its file names no version: the
// newest known patch release of the last layout that our machinery writes.
const DefaultTalos = "v1.13.14"

// The minor versions of Talos that are supported.
const (
	OldestTalos = 11
	NewestTalos = 14
)

// newestContract is the last config layout that our machinery can write.
// Newer nodes still accept it.
const newestContract = 13

// release is what one minor version of Talos runs.
type release struct {
	kubernetes     string
	oldest, newest int
}

func releaseOf(minor int) release {
	switch {
	case minor <= 11:
		return release{"1.34.1", 29, 34}
	case minor == 12:
		return release{"1.35.2", 30, 35}
	case minor == 13:
		return release{"1.36.3", 31, 36}
	default:
		return release{"1.37.0", 32, 37}
	}
}

var pattern = regexp.MustCompile(`^[vV]?((0|[1-9]\d{0,3})\.(0|[1-9]\d{0,3})(\.(?:0|[1-9]\d{0,3})(?:-[0-9A-Za-z.-]{1,40})?)?)(?:\+[0-9A-Za-z.-]+)?$`)

// Minor returns 13 for v1.13.9, 1.13.9 or v1.13, and 0 for what is no 1.x version.
func Minor(text string) int {
	parts := pattern.FindStringSubmatch(strings.TrimSpace(text))
	if parts == nil || parts[2] != "1" {
		return 0
	}
	minor, _ := strconv.Atoi(parts[3])
	return minor
}

// talosMinor takes an empty version to mean the default.
func talosMinor(talos string) int {
	return Minor(cmp.Or(talos, DefaultTalos))
}

// NormalizeTalos returns a supported Talos release in its normal form.
func NormalizeTalos(text string) (string, error) {
	full, err := normalize("Talos", text, DefaultTalos)
	if err != nil {
		return "", err
	}
	return "v" + full, Supported("v"+full, "")
}

// NormalizeKubernetes returns a Kubernetes release, which some supported Talos
// runs, in its normal form.
func NormalizeKubernetes(text string) (string, error) {
	full, err := normalize("Kubernetes", text, DefaultKubernetes(DefaultTalos))
	if err != nil {
		return "", err
	}
	return full, Supported("", full)
}

func normalize(product, text, example string) (string, error) {
	parts := pattern.FindStringSubmatch(strings.TrimSpace(text))
	switch {
	case parts == nil:
		return "", problem.Usage("%.40q is not a %s version", text, product).Next("Write a release such as %s.", example)
	case parts[4] == "":
		return "", problem.Usage("%s %s names no patch release", product, parts[1]).
			Next("Write all three numbers, such as %s.0.", strings.TrimSpace(text))
	}
	return parts[1], nil
}

// DefaultKubernetes returns the Kubernetes release that comes with a Talos version.
func DefaultKubernetes(talos string) string {
	return releaseOf(talosMinor(talos)).kubernetes
}

// Contract returns the layout of the machine configs that we generate for a
// Talos version, such as v1.12.
func Contract(talos string) string {
	return fmt.Sprintf("v1.%d", min(max(talosMinor(talos), OldestTalos), newestContract))
}

// Supported says why a pair of versions cannot run, or returns nil. An empty
// version stands for any that is supported.
func Supported(talos, kubernetes string) error {
	oldest, newest := releaseOf(OldestTalos).oldest, releaseOf(NewestTalos).newest
	runner := fmt.Sprintf("Talos 1.%d to 1.%d", OldestTalos, NewestTalos)
	if talos != "" {
		minor := Minor(talos)
		if minor < OldestTalos || minor > NewestTalos {
			return problem.Usage("Talos %.40s is not supported", talos).Next("This plugin knows %s. Its default is %s.", runner, DefaultTalos)
		}
		oldest, newest = releaseOf(minor).oldest, releaseOf(minor).newest
		runner = fmt.Sprintf("Talos 1.%d", minor)
	}
	if minor := Minor(kubernetes); kubernetes != "" && (minor < oldest || minor > newest) {
		return problem.Usage("Kubernetes %.40s does not run on %s", kubernetes, runner).
			Next("Choose Kubernetes 1.%d to 1.%d, such as %s.", oldest, newest, DefaultKubernetes(talos))
	}
	return nil
}

// MultiDocumentNetwork reports whether a layout keeps the hostname, resolvers,
// time servers, mirrors and shared address in documents of their own.
func MultiDocumentNetwork(contract string) bool { return Minor(contract) >= 12 }

// KubernetesDocuments reports whether the talosctl of a version writes the
// settings of the kubelet and the control plane as documents of their own.
func KubernetesDocuments(talos string) bool { return talosMinor(talos) >= 14 }

// TalosFor returns the default Talos release if it runs a Kubernetes version,
// and else the nearest one that does.
func TalosFor(kubernetes string) string {
	for _, talos := range []string{DefaultTalos, "v1.12.12", "v1.11.6", "v1.14.9"} {
		if Supported(talos, kubernetes) == nil {
			return talos
		}
	}
	return DefaultTalos
}

// Newest returns the latest of the releases. It skips what is no release, and returns "" if none is.
func Newest(releases ...string) (newest string) {
	var latest *version.Version
	for _, release := range releases {
		if parsed, err := version.ParseSemantic(release); err == nil && (latest == nil || latest.LessThan(parsed)) {
			newest, latest = release, parsed
		}
	}
	return newest
}

// Etcd returns the minor version of etcd that comes with a Talos version.
func Etcd(talos string) string {
	if talosMinor(talos) >= 14 {
		return "3.7"
	}
	return "3.6"
}

// EtcdReads reports whether a version of etcd starts on the data of another. What is no version is given the benefit of the doubt.
func EtcdReads(etcd, data string) bool {
	runs, err := version.ParseMajorMinor(etcd)
	if err != nil {
		return true
	}
	needed, err := version.ParseMajorMinor(data)
	return err != nil || runs.AtLeast(needed)
}
