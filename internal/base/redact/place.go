package redact

import (
	"fmt"
	"regexp"
	"strings"
)

var (
	// All below such a key is secret, unless it only refers to a secret.
	secretKey = regexp.MustCompile(`(?i)passw|passphrase|pwd|secret|token|credential|authorization$|htpass|^user_?data$`)
	// Only a value right at such a key is.
	secretLeaf   = regexp.MustCompile(`(?i)(key|keys|auth|pass|passcode|pin|psk|salt|dsn|license|webhook_?url|connection_?string|dockerconfigjson)$`)
	referringKey = regexp.MustCompile(`(?i)^existing|pullsecrets?$|^(image|resources|credentialCloud)$|` +
		`(name|names|namespace|ref|refs|path|file|dir|enabled|create|type|mode|policy|(topology|label|public)[-_]?keys?)$`)

	// These keys hold a file, a manifest or a request's headers.
	freeKey = regexp.MustCompile(`(?i)^(contents?|manifest|script|binaryData)$|headers$`)
	// These hold the environment, unless they are a label such as env: prod.
	environmentKey = regexp.MustCompile(`(?i)^(variables|environment|envs?|env_?vars)$|(?-i:Env)(s|Vars|ironment)?$`)
	// These hold a command line.
	commandKey = regexp.MustCompile(`(?i)(args|arguments|command|cmdline|flags)$`)
	// A certificate is no secret, but too long to read.
	certificateKey = regexp.MustCompile(`(?i)^(crt|ca|caBundle)$|cert$`)

	flagName = regexp.MustCompile(`^--?[A-Za-z][\w.-]*(=|$)`)
	// plain is too little to be a secret, and what most settings are: a switch, a small number, a time,
	// a local address, a variable's name, or one of a few words.
	plain = regexp.MustCompile(`^(|\d{1,3}(\.\d)?|(\d{1,4}(ms|s|m|h))+|(0\.0\.0\.0|127\.0\.0\.1|localhost)(:\d+)?|\$\(\w+\)|(\w+=(true|false),?)+|` +
		`(?i:true|false|yes|no|on|off|none|auto|enabled|disabled|external|debug|info|warn|warning|error|json|text))$`)
)

// Place is where a value stands in a document. The zero value is the top of one.
type Place struct {
	// suspect says that a key here or above speaks of a secret, and leaf that this key does.
	suspect, leaf bool
	// refers says that this key names a secret that is kept elsewhere.
	refers bool
	// sealed is the inside of a Secret.
	sealed bool
	// free holds any text of the user's, and setting a program's arguments or a ConfigMap's values.
	free, setting bool
	certificate   bool
	// command and environment say what a collection here is.
	command, environment bool
	// variable is an entry of the environment's list.
	variable bool
}

func namesSecret(key string) bool {
	return !referringKey.MatchString(key) && (secretKey.MatchString(key) || secretLeaf.MatchString(key))
}

// Field returns the place of a key of the mapping that stands at p.
func (p Place) Field(parent map[string]any, key string) Place {
	name, named := parent["name"].(string)
	target, patches := parent["path"].(string)
	switch {
	case key == "value" && named:
		return p.key(name, false) // An environment variable, or a header.
	case key == "value" && patches:
		// A JSON patch, whose path says where the value lands.
		for step := range strings.SplitSeq(target, "/") {
			if step != "" && step != "-" && !plain.MatchString(step) {
				p = p.key(step, false)
				p.setting = p.setting || step == "data"
				p.sealed = p.sealed || step == "stringData"
			}
		}
		return p
	case p.variable && named && (key == "name" || key == "valueFrom"):
		return Place{refers: true, sealed: p.sealed}
	}
	// Tolerations, selectors and the items of a volume have keys too.
	selects := key == "key" && (p.refers || parent["operator"] != nil || parent["effect"] != nil || parent["path"] != nil)
	next := p.key(key, selects)
	if key == "data" || key == "stringData" {
		next.sealed = next.sealed || parent["kind"] == "Secret"
		next.setting = next.setting || parent["kind"] == "ConfigMap"
	}
	return next
}

// key returns the place of a key below p, with what holds for everything there.
func (p Place) key(key string, selects bool) Place {
	refers := selects || referringKey.MatchString(key)
	secret, command := secretKey.MatchString(key), commandKey.MatchString(key)
	return Place{
		refers:      refers,
		leaf:        !refers && (secret || secretLeaf.MatchString(key)),
		suspect:     !refers && (secret || p.suspect),
		sealed:      p.sealed,
		free:        p.free || p.environment || freeKey.MatchString(key),
		setting:     p.setting || command,
		command:     command,
		environment: environmentKey.MatchString(key),
		certificate: certificateKey.MatchString(key),
	}
}

// Entry returns the place of an entry of the list that stands at p.
func (p Place) Entry(list []any, i int) Place {
	p.free, p.variable = p.free || p.environment, p.environment
	// A flag's value may be the next entry.
	if before, _ := list[max(i-1, 0)].(string); i > 0 && strings.HasPrefix(before, "-") && !strings.Contains(before, "=") {
		p.leaf = p.leaf || namesSecret(before) && !strings.HasPrefix(fmt.Sprint(list[i]), "-")
	}
	return p
}

// named reports whether the keys above a scalar call it a secret.
func (p Place) named(value any) bool {
	switch value := value.(type) {
	case nil, bool:
		return false
	case string:
		return value != "" && (p.sealed || p.suspect || p.leaf)
	}
	return p.sealed || p.leaf
}

// flagOf parts the name of a flag, which is no secret, from its value.
func (p Place) flagOf(text string) (name, value string) {
	if p.command {
		name = flagName.FindString(text)
	}
	// In -pSECRET, the value follows the letter at once.
	if len(name) > 2 && name[1] != '-' && !strings.HasSuffix(name, "=") {
		name = name[:2]
	}
	return name, text[len(name):]
}

// Open reports whether a scalar stands where anything may, so that nothing can be told of it.
func (p Place) Open(value any) bool {
	text := textOf(value)
	if _, isSwitch := value.(bool); isSwitch || text == "" {
		return false
	}
	_, setting := p.flagOf(text)
	return p.free || p.environment && strings.ContainsAny(text, "=:") || p.setting && !plain.MatchString(setting) ||
		strings.Contains(strings.TrimSpace(text), "\n")
}

// Opened returns p as a place of settings, where only a flag's name and a plain value are shown.
func (p Place) Opened() Place {
	p.setting = true
	return p
}

func textOf(value any) string {
	if value == nil {
		return ""
	}
	return fmt.Sprint(value)
}

// Secret reports whether a scalar is known as secret, or its name or its look gives it away.
func (r *Redactor) Secret(at Place, value any) bool {
	text := textOf(value)
	return at.named(value) || r.Knows(text) || LooksSecret(text) || HasSecretObject(text)
}

// Value returns as much of a scalar as may be shown.
func (r *Redactor) Value(at Place, value any) string {
	text := textOf(value)
	flag, _ := at.flagOf(text)
	shown := r.Text(text)
	switch {
	case at.named(value), r.is(text), at.certificate && text != "", at.Open(value) && at.free:
		return Hidden
	case at.Open(value), HasSecretObject(text), LooksSecret(strings.ReplaceAll(shown, Hidden+"@", "")):
		return r.Text(flag) + Hidden
	}
	return shown
}
