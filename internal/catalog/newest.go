package catalog

import "k8s.io/apimachinery/pkg/util/version"

// Newest returns the latest of the releases. It passes over what is no release, and returns "" if none is.
func Newest(releases ...string) (newest string) {
	var latest *version.Version
	for _, release := range releases {
		if parsed, err := version.ParseSemantic(release); err == nil && (latest == nil || latest.LessThan(parsed)) {
			newest, latest = release, parsed
		}
	}
	return newest
}
