package openstack

import (
	"cmp"
	"encoding/json"
	"html"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/openstack-talos/openstack-talos/internal/base/redact"
)

const longestReason = 300

var (
	markup = regexp.MustCompile(`(?is)<(head|h1|script|style)\b.*?</(head|h1|script|style)>|<[^>]*>`)
	// Nova, Cinder and Octavia repeat a value that they refuse, and that can be the whole request.
	repeatedValue = regexp.MustCompile(`(?s)\s*Value: (.*)`)
	schemaVerdict = regexp.MustCompile(`(?:is too (?:long|short)|is not of type '[a-z', ]+'|is not a '\w+'|is not valid under any of the given schemas|` +
		`Additional properties are not allowed \([\w\-:', ]+ unexpected\)|'[\w\-:]+' is a required property)\.?\s*$`)
	// Encoded data and tokens, as against IDs, are long runs without a break.
	encoded = regexp.MustCompile(`[A-Za-z0-9+/=_\-]{100,}`)
	// secretField matches the path of a secret in a request.
	secretField = regexp.MustCompile(`(^|\.)(user_data|adminPass|password|passcode|secret|token(\.id)?)$`)
)

// reason finds the type and message in any of the services' error formats.
func reason(body []byte) (kind, message string) {
	var top map[string]any
	if json.Unmarshal(body, &top) != nil {
		// Glance answers in HTML or plain text, as do proxies. A long page is not a reason.
		text := strings.TrimSpace(html.UnescapeString(markup.ReplaceAllString(string(body), " ")))
		if len(text) > 2*longestReason || strings.ContainsAny(text, "{}") {
			return "", ""
		}
		return "", text
	}
	text := func(from map[string]any, key string) string {
		value, _ := from[key].(string)
		return value
	}
	if message := text(top, "faultstring"); message != "" {
		return text(top, "faultcode"), message
	}
	if message := text(top, "message"); message != "" {
		return text(top, "title"), html.UnescapeString(strings.ReplaceAll(message, "<br />", " "))
	}
	for _, key := range slices.Sorted(maps.Keys(top)) {
		if inner, ok := top[key].(map[string]any); ok && text(inner, "message") != "" {
			return cmp.Or(text(inner, "type"), text(inner, "title"), key), text(inner, "message")
		}
	}
	return "", cmp.Or(text(top, "NeutronError"), text(top, "error"))
}

// tidy makes one short line of a message, without the secrets of the request that was sent.
func tidy(message string, sent any) string {
	message = redact.New(secretsIn(sent)...).Text(message)
	if found := repeatedValue.FindStringSubmatchIndex(message); found != nil {
		if value := message[found[2]:]; len(value) > longestReason/2 || strings.ContainsAny(value, "{") || strings.Contains(value, redact.Hidden) {
			message = message[:found[0]] + " " + strings.TrimPrefix(schemaVerdict.FindString(value), "is ")
		}
	}
	message = encoded.ReplaceAllString(message, redact.Hidden)
	message = strings.Join(strings.FieldsFunc(message, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsPrint(r) }), " ")
	if runes := []rune(message); len(runes) > longestReason {
		return string(runes[:longestReason]) + "…"
	}
	return message
}

// secretsIn lists the values of a request's body that must not come back in an error.
func secretsIn(sent any) []string {
	var generic any
	if text, err := json.Marshal(sent); err != nil || json.Unmarshal(text, &generic) != nil {
		return nil
	}
	var secrets []string
	redact.Walk(generic, "", func(path string, _ redact.Place, value any) {
		if text, ok := value.(string); ok && secretField.MatchString(path) {
			secrets = append(secrets, text)
		}
	})
	return secrets
}
