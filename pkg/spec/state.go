package spec

import (
	"net/url"
	"strings"

	"filippo.io/age"
)

// maxStateURL is what fits, escaped, into the Neutron tag that records it.
const maxStateURL = 240

func (v validator) state() {
	s := &v.c.State
	for i, recipient := range s.AgeRecipients {
		// The value is not quoted: it may be the private key, pasted by mistake.
		if parsed, err := age.ParseRecipients(strings.NewReader(recipient)); err != nil || len(parsed) != 1 {
			v.add(item("state.ageRecipients", i), "`age-keygen -y KEYFILE` prints it. It starts with age1.", "is not an age public key")
		}
	}
	// It may stand beside any URL, or none, as a move away from S3 needs it.
	if s.S3 != nil {
		v.s3("state.s3", "state.url", s.S3)
	}
	if s.URL == "" {
		return
	}
	if v.bucketURL("state.url", "state.s3", &s.URL) != "" && len(url.PathEscape(s.URL)) > maxStateURL {
		v.add("state.url", "Shorten it. A slash, and each byte of an unusual character, counts as three.", "is longer than %d characters", maxStateURL)
	}
	if backup := v.c.Backup; backup != nil && backup.To == s.URL+"/"+v.c.Name {
		v.add("state.url", "Give the state or the backups another prefix.", "puts the state among the backups, where the controller may overwrite and delete objects")
	}
	if len(s.AgeRecipients) == 0 {
		v.add("state.url", "List the age public keys of all who run `up`. `age-keygen -o KEYFILE` makes a key.",
			"needs state.ageRecipients, as the state is never stored there unencrypted")
	}
}
