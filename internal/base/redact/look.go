package redact

import (
	"encoding/base64"
	"regexp"
	"slices"
	"strings"
)

var (
	// A user without a password, as in ssh://git@host, is no login, but over HTTP it is a token.
	urlLogin = regexp.MustCompile(`(https?://)[^/\s]+@|(://)[^/\s@]*:[^/\s]*@`)
	urlQuery = regexp.MustCompile(`(?i)([?&][\w.-]*(?:passw(?:or)?d|secret|token|key|sig|signature|credential|auth)=)[^&\s"'\\]+`)
	// shaped matches a whole key or token that its issuer has made easy to know.
	shaped = regexp.MustCompile(`(?s)-----BEGIN [A-Z0-9 ]*PRIVATE KEY-----.*?(?:-----END [A-Z0-9 ]*-----|\z)|` +
		`\b(?:tskey-|gAAAAA|eyJhbGci|AGE-SECRET-KEY-|gh[pousr]_|github_pat_|glpat-|xox[abpr]-)[\w.=-]{8,}|hooks\.slack\.com/[\w/]+`)

	// encoded matches a bootstrap token, and base64 as long as a key.
	encoded  = regexp.MustCompile(`\b[a-z0-9]{6}\.[a-z0-9]{16}\b|[A-Za-z0-9+/]{43}=|[A-Za-z0-9+/]{64,}=*`)
	labelled = regexp.MustCompile(`(?i)((?:passw(?:or)?d|passphrase|secret|token|key|auth)\\*"?(?::\s+|:\\*"|\s*=\s*))(?:\\*"(?:[^"\\]|\\[^"])*\\*"|[^\s,}"]+)`)

	// secretText gives a value away as a whole, without saying which part of it is the secret.
	secretText   = regexp.MustCompile(`PRIVATE KEY|\beyJ[\w-]+\.[\w-]+\.|\b(Bearer|Basic) [\w+/=.-]{12}|\w:\S+@(tcp|unix)\(`)
	secretObject = regexp.MustCompile(`(?m)(^|[{,])\s*"?kind"?:\s*["']?Secret\b`)
	assignment   = regexp.MustCompile(`([\w.-]+)["']?[ \t]*[:=][ \t]*["']?|(--[\w.-]+)[ \t]+["']?`)
	// After an assignment, this is nothing, a switch, a flag, a template or a variable.
	noSecretValue = regexp.MustCompile(`^($|[\s"',}#{\[]|--|\$[({]|\$[A-Z_]+(\s|$)|(true|false|null)\b)`)
	assignedValue = regexp.MustCompile(`^[^\s"',;&]*`)
)

func withoutShapes(text string) string {
	text = urlLogin.ReplaceAllStringFunc(text, func(login string) string {
		// Our own messages show the form of a login so.
		if strings.HasSuffix(login, "://USER:PASSWORD@") {
			return login
		}
		return urlLogin.ReplaceAllString(login, "${1}${2}"+Hidden+"@")
	})
	text = urlQuery.ReplaceAllString(text, "${1}"+Hidden)
	return shaped.ReplaceAllString(text, Hidden)
}

// LooksSecret reads a text that may be a URL, a flag or a whole file, in the clear or in base64.
func LooksSecret(text string) bool {
	if decoded, err := base64.StdEncoding.DecodeString(text); err == nil && len(decoded) > 0 && LooksSecret(string(decoded)) {
		return true
	}
	return withoutShapes(text) != text || secretText.MatchString(text) || len(assigned(text)) > 0
}

// HasSecretObject reports whether a text, which need not be valid YAML, declares a Kubernetes Secret.
func HasSecretObject(text string) bool { return secretObject.MatchString(text) }

// assigned returns the values that a text gives to names that speak of a secret.
func assigned(text string) (values []string) {
	for _, at := range assignment.FindAllStringSubmatchIndex(text, -1) {
		start, end := max(at[2], at[4]), max(at[3], at[5])
		if key, rest := text[start:end], text[at[1]:]; key != "key" && namesSecret(key) && !noSecretValue.MatchString(rest) {
			values = append(values, assignedValue.FindString(rest))
		}
	}
	return values
}

// partsOf returns the secrets inside a text, which a program may repeat without the rest.
func partsOf(text string) []string {
	parts := slices.Concat(assigned(text), shaped.FindAllString(text, -1))
	for _, login := range urlLogin.FindAllString(text, -1) {
		_, login, _ = strings.Cut(strings.TrimSuffix(login, "@"), "://")
		parts = append(parts, login[strings.Index(login, ":")+1:])
	}
	return parts
}
