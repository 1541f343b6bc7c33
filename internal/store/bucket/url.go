package bucket

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

const (
	schemeSwift = "swift"
	schemeS3    = "s3"
)

// location is what a URL names. Its prefix is empty, or ends in a slash.
type location struct{ scheme, bucket, prefix string }

func (l location) URL(name string) string { return l.scheme + "://" + l.bucket + "/" + l.prefix + name }

// IsURL tells a URL from the path of a file. It is true for any scheme, so that a wrong one is not taken for a folder.
func IsURL(text string) bool {
	scheme, _, found := strings.Cut(text, "://")
	return found && len(scheme) > 1 && !strings.ContainsAny(scheme, `/\.`)
}

// Split cuts a URL into that of a prefix and the name after it, which is "" if it has only a bucket or ends in a slash.
func Split(url string) (prefix, name string, _ error) {
	at, err := parse(url)
	if err != nil || at.prefix == "" || strings.HasSuffix(url, "/") {
		return url, "", err
	}
	cut := strings.LastIndex(url, "/") + 1
	return url[:cut], url[cut:], nil
}

// parse takes names as they are written, with no percent-encoding, as the clients of Swift and S3 do.
func parse(url string) (location, error) {
	const form = "Write swift://CONTAINER/PREFIX or s3://BUCKET/PREFIX."
	scheme, rest, _ := strings.Cut(url, "://")
	segments := strings.Split(strings.TrimSuffix(rest, "/"), "/")
	// Proxies and servers tidy such a path, each in its own way.
	untidy := func(segment string) bool { return segment == "" || segment == "." || segment == ".." }
	// These errors do not quote the URL, as a wrong one may hold a key.
	switch {
	case scheme != schemeSwift && scheme != schemeS3:
		return location{}, problem.Usage("the URL is neither of Swift nor of S3").Next(form)
	case strings.Contains(rest, "@") && strings.Contains(segments[0], ":"):
		return location{}, problem.Usage("the URL holds a login").Next("%s A key for S3 goes into backup.s3.", form)
	case slices.ContainsFunc(segments, untidy):
		return location{}, problem.Usage(`a part of the URL is empty, "." or ".."`).Next(form)
	case !utf8.ValidString(rest) || strings.ContainsFunc(rest, unicode.IsControl):
		return location{}, problem.Usage("the URL holds a character that cannot be printed").Next(form)
	}
	return location{scheme, segments[0], strings.Join(append(segments[1:], ""), "/")}, nil
}
