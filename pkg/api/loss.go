package api

import "strings"

// Loss is data that one change takes from its users.
type Loss struct {
	// Cause is the change, such as "removing demo-general-b4n9q".
	Cause  string `json:"cause"`
	Effect Effect `json:"effect"`
	// Kind is what Names are, in the singular.
	Kind  string   `json:"kind"`
	Names []string `json:"names"`
	// Next replaces the usual next step of its refusal.
	Next string `json:"-"`
}

// String names everything, however long the list.
func (l Loss) String() string {
	kind := l.Kind
	if len(l.Names) > 1 {
		kind += "s"
	}
	return l.Cause + " " + string(l.Effect) + " the " + kind + " " + strings.Join(l.Names, ", ")
}

// Effect is what happens to the data.
type Effect string

// The effects.
const (
	Destroys Effect = "destroys"
	// Strands leaves a volume intact where no pod can mount it.
	Strands Effect = "strands"
)
