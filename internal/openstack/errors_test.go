package openstack

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
)

func TestReasons(t *testing.T) {
	userData := base64.StdEncoding.EncodeToString([]byte(strings.Repeat("key: "+planted+"\n", 50)))
	nova := func(format string, args ...any) string {
		return fmt.Sprintf(`{"badRequest": {"code": 400, "message": %q}}`, fmt.Sprintf(format, args...))
	}
	const quota, role = "raise the quota", "role member"
	for _, c := range []struct {
		service                   Service
		status                    int
		body, kind, message, next string
	}{
		{
			Network, 409, `{"NeutronError": {"type": "OverQuota", "message": "Quota exceeded for resources: ['port']."}}`,
			"OverQuota", "Quota exceeded for resources: ['port'].", quota,
		},
		{
			Network, 409, `{"NeutronError": {"type": "NetworkInUse", "message": "Network quota-test is\n in use."}}`,
			"NetworkInUse", "Network quota-test is in use.", "",
		},
		{Compute, 403, `{"forbidden": {"message": "Quota exceeded, too many server groups."}}`, "forbidden", "Quota exceeded, too many server groups.", quota},
		{Compute, 403, `{"forbidden": {"message": "Policy doesn't allow os-quota-sets."}}`, "forbidden", "Policy doesn't allow os-quota-sets.", role},
		{Volume, 413, `{"overLimit": {"message": "VolumeLimitExceeded: 10"}}`, "overLimit", "VolumeLimitExceeded: 10", quota},
		{
			LoadBalancer, 403, `{"faultcode": "Client", "faultstring": "Quota has been met for resources: Pool"}`,
			"Client", "Quota has been met for resources: Pool", quota,
		},
		{LoadBalancer, 403, `{"faultcode": "Client", "faultstring": "Policy says no."}`, "Client", "Policy says no.", "load-balancer_member"},
		{Identity, 401, `{"error": {"title": "Unauthorized", "message": "No."}}`, "Unauthorized", "No.", "expired"},
		{Image, 404, `{"message": "No image &#x27;a&#x27;<br /><br />\n", "title": "Not Found"}`, "Not Found", "No image 'a'", ""},
		{Image, 409, "<html><head><title>409</title></head><body><h1>409 Conflict</h1>It is active.<br /></body></html>", "", "It is active.", ""},
		{Image, 502, "<p>" + strings.Repeat("A proxy's page. ", 100), "", "Bad Gateway", ""},
		{Image, 400, `{"echo": "` + planted + `"}`, "", "Bad Request", ""},
		{Network, 400, `{"message": "\u001b[2J` + strings.Repeat("é ", 200) + `"}`, "", "[2J" + strings.Repeat("é ", 148) + "é…", ""},
		{
			Compute, 400, nova("Invalid input for field/attribute user_data. Value: %s. '%[1]s' is too long", userData),
			"badRequest", "Invalid input for field/attribute user_data. too long", "",
		},
		{
			Compute, 400, nova("Invalid input for field/attribute server. Value: {'user_data': '%s', 'metadata': {'k': '%s'}}. "+
				"Additional properties are not allowed ('tags' was unexpected)", userData, planted),
			"badRequest", "Invalid input for field/attribute server. Additional properties are not allowed ('tags' was unexpected)", "",
		},
		{
			Compute, 400, nova("Invalid input for field/attribute 0. Value: a,b. 'a,b' does not match '^[^,/]*$'"),
			"badRequest", "Invalid input for field/attribute 0. Value: a,b. 'a,b' does not match '^[^,/]*$'", "",
		},
		{Compute, 400, nova("Bad data %s...", userData[7:300]), "badRequest", "Bad data [hidden]...", ""},
		{Identity, 400, `{"error": {"message": "'` + planted + `' is too weak"}}`, "error", "'[hidden]' is too weak", ""},
	} {
		sent := object{"server": object{"user_data": &userData}, "user": object{"password": planted}}
		err := fmt.Errorf("wrapped: %w", explain(c.service, "POST", sent, gophercloud.ErrUnexpectedResponseCode{Actual: c.status, Body: []byte(c.body)}))
		var got *Error
		if !errors.As(err, &got) || got.Type != c.kind || got.Message != c.message || !strings.Contains(got.Next, c.next) || (got.Next == "") != (c.next == "") {
			t.Errorf("%.70s\ngot %#v\nwant %q, %q, %q", c.body, got, c.kind, c.message, c.next)
		}
		if Status(err) != c.status || !gophercloud.ResponseCodeIs(err, c.status) || IsOverQuota(err) != (c.next == quota) {
			t.Errorf("%.70s: status %d, over quota: %t", c.body, Status(err), IsOverQuota(err))
		}
		if text := fmt.Sprintf("%v %v", err, got.Unwrap()); strings.Contains(text, planted) || strings.Contains(text, userData[20:40]) {
			t.Errorf("a secret came back: %s", text)
		}
	}
}

func TestTheSecretsOfARequest(t *testing.T) {
	sent := object{
		"auth": object{"identity": object{
			"methods":                []string{"password", "token"},
			"password":               object{"user": object{"id": "user", "password": "a"}},
			"totp":                   object{"user": object{"passcode": "b"}},
			"token":                  object{"id": "c"},
			"application_credential": object{"id": "credential", "secret": "d"},
		}},
		"servers": []object{{"name": "node", "user_data": "e", "adminPass": "f"}},
	}
	if got := slices.Sorted(slices.Values(secretsIn(sent))); strings.Join(got, "") != "abcdef" {
		t.Errorf("got %q", got)
	}
}
