package graph

// Key is the name by which steps wait for each other. The package that owns a step declares
// its key once, as a variable, so that a misspelt dependency does not compile.
// The zero Key names no step.
type Key struct{ name, subject string }

// NewKey declares a key.
func NewKey(name string) Key { return Key{name: name} }

// For returns the key of this kind of step for one subject, such as a node. It is not part of k:
// a step that must be found by both has one as its ID and the other as its Also.
func (k Key) For(subject string) Key { return Key{name: k.name, subject: subject} }

func (k Key) String() string {
	if k.subject == "" {
		return k.name
	}
	return k.name + " " + k.subject
}
