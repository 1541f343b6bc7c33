package verify

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// listEvents returns the events of a test namespace that match a field selector, oldest first.
func (r *run) listEvents(ctx context.Context, namespace, selector string) ([]corev1.Event, error) {
	list, err := r.kube.CoreV1().Events(namespace).List(ctx, metav1.ListOptions{FieldSelector: selector})
	if err != nil {
		return nil, fmt.Errorf("listing the events of the test namespace: %w", err)
	}
	slices.SortStableFunc(list.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	return list.Items, nil
}

func containsAny(message string, phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(message, phrase) })
}

// isRefusal reports whether an event quotes an answer of the cloud that a retry will not change.
func isRefusal(message string) bool {
	return containsAny(message, "but got 400", "but got 401", "but got 403", "but got 404")
}

var cloudMessage = regexp.MustCompile(`"(?:faultstring|message)":\s*"((?:[^"\\]|\\.)*)"`)

// gist shortens an event of the CCM, which quotes whole requests and replies,
// to the cloud's own words.
func gist(message string) string {
	if match := cloudMessage.FindStringSubmatch(message); match != nil {
		return strings.ReplaceAll(match[1], `\"`, `"`)
	}
	message = strings.TrimPrefix(message, "Error syncing load balancer: ")
	message = strings.TrimPrefix(message, "failed to ensure load balancer: ")
	message = strings.Join(strings.Fields(message), " ")
	// The cause stands at the end of a chain of errors.
	const most = 300
	if runes := []rune(message); len(runes) > most {
		return "…" + string(runes[len(runes)-most:])
	}
	return message
}
