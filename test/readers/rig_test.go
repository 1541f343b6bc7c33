//go:build linux

package readers

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"

	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/simulated"
	"github.com/openstack-talos/openstack-talos/test/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const plugin = testenv.KubectlPlugin

// login is an application credential of the lab's user.
type login struct{ authURL, id, secret string }

// newLogin gives the credential those roles, or with none all that the user has and the right to make further ones.
func newLogin(e *testenv.Env, roles ...string) login {
	e.Helper()
	session := simulated.LogIn(e.T, e.CloudsFile, "lab-password")
	opts := applicationcredentials.CreateOpts{Name: "ci " + strings.Join(roles, " "), Unrestricted: len(roles) == 0}
	for _, role := range roles {
		opts.Roles = append(opts.Roles, applicationcredentials.Role{Name: role})
	}
	made := must.Get(applicationcredentials.Create(e.Context(), session.Identity, session.UserID, opts).Extract())(e.T)
	return login{session.Credentials.AuthURL, made.ID, made.Secret}
}

// blank returns a new machine, which has no login, key or config.
func blank(e *testenv.Env) *testenv.Env {
	other := e.Elsewhere()
	for name := range other.Environ {
		if strings.HasPrefix(name, "OS_") || strings.HasPrefix(name, "SOPS_") {
			delete(other.Environ, name)
		}
	}
	return &other
}

func (l login) on(e *testenv.Env) *testenv.Env {
	e.Environ["OS_AUTH_URL"], e.Environ["OS_AUTH_TYPE"] = l.authURL, "v3applicationcredential"
	e.Environ["OS_APPLICATION_CREDENTIAL_ID"], e.Environ["OS_APPLICATION_CREDENTIAL_SECRET"] = l.id, l.secret
	return e
}

func newKey(t *testing.T) *age.X25519Identity { return must.Get(age.GenerateX25519Identity())(t) }

func decode[T any](e *testenv.Env, args ...string) (result T) {
	e.Helper()
	e.Must(json.Unmarshal([]byte(e.Stdout(plugin, append(args, "-o", "json")...)), &result))
	return result
}

// changesOf names each change by its typed fields.
func changesOf(changes []api.Change) (names []string) {
	for _, change := range changes {
		names = append(names, strings.TrimSpace(fmt.Sprint(change.Operation, " ", change.Resource, " ", change.Subject)))
	}
	slices.Sort(names)
	return names
}

func wantUnchecked(e *testenv.Env, got []api.Unchecked, want ...api.Part) {
	e.Helper()
	var parts []api.Part
	for _, part := range got {
		parts = append(parts, part.Part)
		if part.Reason == "" || part.Next == "" {
			e.Errorf("%+v lacks its reason or its next step", part)
		}
	}
	slices.Sort(parts)
	if slices.Sort(want); !slices.Equal(parts, want) {
		e.Errorf("got the unchecked parts %+v, want %v", got, want)
	}
}

func wantWords(e *testenv.Env, text string, words ...string) {
	e.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			e.Errorf("%q is missing from:\n%s", word, text)
		}
	}
}
