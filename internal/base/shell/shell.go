// Package shell quotes text for the command lines that messages suggest.
package shell

import (
	"regexp"
	"strings"
)

var plainWord = regexp.MustCompile(`^[A-Za-z0-9@%+=:,./_-]+$`)

// Quote makes text one word of a POSIX shell.
func Quote(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return QuoteAlways(text)
}

// QuoteAlways is Quote, with quotes even where none are needed.
func QuoteAlways(text string) string {
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
