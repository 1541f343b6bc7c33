package doctor

import "testing"

func TestARuleIsNotTakenForARevokedCredential(t *testing.T) {
	const (
		revoked = "Unable to re-authenticate: Authentication failed"
		ruled   = "Successfully re-authenticated, but got error executing request: Authentication failed"
	)
	if got := refusedLogin([]string{ruled}); got != "" {
		t.Errorf("a call that the rules leave out counts: %s", got)
	}
	if got := refusedLogin([]string{revoked, ruled}); got != revoked {
		t.Errorf("got %q", got)
	}
}
