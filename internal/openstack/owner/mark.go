// Package owner defines the mark, the text that says which cluster a cloud
// resource belongs to. It is sent in the call that creates the resource, and is
// a stored format: every later release must read it.
package owner

import "strings"

const product = "openstack-talos"

// ImageTag is followed by an image's ID, in a tag of a marked security group. It says that the cluster may build a server from that image at any time.
const ImageTag = "template-image="

// ID names a cluster.
type ID struct {
	Name, ClusterID string
}

// String gives the mark as it stands in a description:
// "openstack-talos cluster=demo id=0123456789ab".
func (id ID) String() string { return product + " cluster=" + id.Name + " id=" + id.ClusterID }

// With gives the mark followed by attributes about one resource, as pairs of key
// and value. Neither may hold a space.
func (id ID) With(pairs ...string) string {
	words := []string{id.String()}
	for i := 0; i+1 < len(pairs); i += 2 {
		words = append(words, pairs[i]+"="+pairs[i+1])
	}
	return strings.Join(words, " ")
}

// Tag is the form by which Nova can list servers. It only narrows a list, and does not show ownership.
func (id ID) Tag() string { return product + ":" + id.ClusterID }

// CloudName is the name under which the cluster's controllers label what they
// make. It is unique in the project, as they adopt whatever bears it.
func (id ID) CloudName() string { return id.Name + "-" + id.ClusterID }

// Attributes are the pairs that follow a mark.
type Attributes map[string]string

// Parse reads a mark. Anything but the exact form is not one: OpenStack's own
// filters ignore case and trailing spaces, so their results must be checked again.
func Parse(text string) (ID, Attributes, bool) {
	words := strings.Split(text, " ")
	if len(words) < 3 || words[0] != product {
		return ID{}, nil, false
	}
	name, hasName := strings.CutPrefix(words[1], "cluster=")
	id, hasID := strings.CutPrefix(words[2], "id=")
	if !hasName || !hasID || name == "" || id == "" {
		return ID{}, nil, false
	}
	attributes := Attributes{}
	for _, word := range words[3:] {
		key, value, ok := strings.Cut(word, "=")
		if !ok || key == "" {
			return ID{}, nil, false
		}
		attributes[key] = value
	}
	return ID{Name: name, ClusterID: id}, attributes, true
}

// On reports whether text is this mark, with or without attributes.
func (id ID) On(text string) bool {
	found, _, ok := Parse(text)
	return ok && found == id
}

// Attribute returns one attribute of the mark in text, or "".
func Attribute(text, key string) string {
	_, attributes, _ := Parse(text)
	return attributes[key]
}
