package problem

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
)

// Closest returns the candidate that given is most likely a typo of, or "".
func Closest(given string, candidates []string) string {
	best, least := "", max(2, len(given)/3)+1
	for _, candidate := range candidates {
		distance := levenshtein.ComputeDistance(strings.ToLower(given), strings.ToLower(candidate))
		if distance == 2 && slices.Equal(letters(given), letters(candidate)) {
			distance = 1 // Two swapped letters are one slip.
		}
		if distance < least && distance < len(given) {
			best, least = candidate, distance
		}
	}
	return best
}

func letters(word string) []byte { return slices.Sorted(slices.Values([]byte(strings.ToLower(word)))) }

// Suggest words the next step for a name that is not among the candidates.
func Suggest(given string, candidates []string) string {
	if closest := Closest(given, candidates); closest != "" {
		return fmt.Sprintf("Did you mean %q?", closest)
	}
	if len(candidates) == 0 {
		return "There is none to choose from."
	}
	return "Choose from: " + List(pick.Distinct(candidates)) + "."
}

// List joins names for a message, and cuts a long list short.
func List(names []string) string {
	const most = 12
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// Count returns a number with its noun, as in "1 node" and "3 nodes".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
