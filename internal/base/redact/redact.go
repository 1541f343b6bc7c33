// Package redact owns what counts as secret, and keeps it out of every output.
//
// A value is secret if it is known to be, as one that came from a variable; if
// its name or its look gives it away; or if it stands in a place where anything
// may stand, such as a file's contents, the environment or a command line.
package redact

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"maps"
	"net/url"
	"strconv"
	"strings"
	"sync"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// Hidden stands in the place of a value that is not shown.
const Hidden = "[hidden]"

// Blanking a short secret inside other words would garble the text, and give the secret away by the gaps.
const (
	shortestAnywhere = 6
	shortestWord     = 4
	// A line of a longer secret must be this long to be told from "enabled: true".
	shortestLine = 16
)

// Redactor hides the secrets that it was given, and whatever looks like one.
// It is safe for concurrent use, and a nil one knows no secret.
type Redactor struct {
	mu      sync.RWMutex
	secrets map[string]bool
	// forms says of each spelling of a secret whether it is base64.
	forms map[string]bool
}

// New returns a Redactor that knows these secrets.
func New(secrets ...string) *Redactor {
	r := &Redactor{secrets: map[string]bool{}, forms: map[string]bool{}}
	r.Add(secrets...)
	return r
}

// Add makes further values known as secret.
func (r *Redactor) Add(secrets ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, secret := range secrets {
		secret = strings.TrimSpace(secret)
		if secret != "" && !r.secrets[secret] {
			r.secrets[secret] = true
			r.addForms(secret)
		}
	}
}

// With returns a new Redactor that knows these secrets too.
func (r *Redactor) With(secrets ...string) *Redactor {
	if r == nil {
		return New(secrets...)
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	wider := &Redactor{secrets: maps.Clone(r.secrets), forms: maps.Clone(r.forms)}
	wider.Add(secrets...)
	return wider
}

// addForms spells a secret in the ways in which programs repeat it.
func (r *Redactor) addForms(secret string) {
	if len(secret) < shortestWord {
		return
	}
	quoted := strconv.Quote(secret)
	inJSON, _ := json.Marshal(secret) // A string always encodes.
	for _, form := range []string{
		secret, quoted[1 : len(quoted)-1], string(inJSON[1 : len(inJSON)-1]), strings.ReplaceAll(secret, "'", "''"),
		url.QueryEscape(secret), url.PathEscape(secret),
	} {
		r.forms[form] = false
	}
	for line := range strings.Lines(secret) {
		line = strings.TrimSpace(line)
		if len(line) >= shortestLine {
			r.forms[line] = false
		}
	}
	r.forms[base64.StdEncoding.EncodeToString([]byte(secret))] = true
	// Within a longer text, a secret has one of three encodings, by its offset.
	for offset := range 3 {
		if whole := secret[offset:]; len(whole) >= shortestAnywhere {
			r.forms[base64.StdEncoding.EncodeToString([]byte(whole[:len(whole)/3*3]))] = true
		}
	}
}

// Knows reports whether a value is a known secret, however short, or holds one.
func (r *Redactor) Knows(value string) bool {
	return r.is(value) || r.withoutKnown(value) != value
}

func (r *Redactor) is(value string) bool {
	if r == nil {
		return false
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.secrets[strings.TrimSpace(value)]
}

func (r *Redactor) withoutKnown(text string) string {
	if r == nil {
		return text
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	// All are marked before any is replaced, as two secrets may overlap.
	var covered []bool
	for form, isEncoded := range r.forms {
		for from := 0; ; {
			i := strings.Index(text[from:], form)
			if i < 0 {
				break
			}
			start, end := from+i, from+i+len(form)
			from = start + 1
			if len(form) < shortestAnywhere && (isLetter(text, start-1) || isLetter(text, end)) {
				continue
			}
			if isEncoded {
				// The rest of the encoded text holds the secret's ends, and whatever stood beside it.
				start = len(strings.TrimRight(text[:start], letters+"+/"))
				end = len(text) - len(strings.TrimLeft(text[end:], letters+"+/="))
				from = end
			}
			if covered == nil {
				covered = make([]bool, len(text))
			}
			for at := start; at < end; at++ {
				covered[at] = true
			}
		}
	}
	if covered == nil {
		return text
	}
	var shown strings.Builder
	for at := range len(text) {
		if !covered[at] {
			shown.WriteByte(text[at])
		} else if at == 0 || !covered[at-1] {
			shown.WriteString(Hidden)
		}
	}
	return shown.String()
}

const letters = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

func isLetter(text string, at int) bool {
	return at >= 0 && at < len(text) && strings.IndexByte(letters, text[at]) >= 0
}

// Text hides the known secrets, the logins in URLs, and keys and tokens of a well-known form.
func (r *Redactor) Text(text string) string { return withoutShapes(r.withoutKnown(text)) }

// Foreign is Text for what other programs wrote, which may hold secrets that we never saw. It also
// hides what follows a word such as "password", and encoded data, at the price of hiding too much.
func (r *Redactor) Foreign(text string) string {
	text = encoded.ReplaceAllString(r.Text(text), Hidden)
	return labelled.ReplaceAllString(text, "${1}"+Hidden)
}

// Error returns err with its text redacted. errors.Is, errors.As and problem.Split still see its parts.
func (r *Redactor) Error(err error) error {
	if err == nil {
		return nil
	}
	text := r.Text(err.Error())
	if text == err.Error() {
		return err
	}
	parts := problem.Split(err)
	if len(parts) == 1 {
		return &redacted{text, err}
	}
	for i, part := range parts {
		parts[i] = r.Error(part)
	}
	return errors.Join(parts...)
}

type redacted struct {
	text  string
	cause error
}

func (r *redacted) Error() string { return r.text }
func (r *redacted) Unwrap() error { return r.cause }
