package spec

import (
	"slices"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/openstack-talos/openstack-talos/test/must"
)

func TestTheStateURL(t *testing.T) {
	readers := "ageRecipients: [" + must.Value(age.GenerateX25519Identity()).Recipient().String() + "]"
	t.Setenv("S3_KEY", "from-outside")
	c := mustLoad(t, minimal+"state: {url: 'S3://clusters/prod/', "+readers+", s3: {accessKeyID: a, secretAccessKey: !env S3_KEY}}")
	if c.State.URL != "s3://clusters/prod" || c.State.S3.SecretAccessKey != "from-outside" || !slices.Contains(c.Secrets(), "from-outside") {
		t.Errorf("got %+v", c.State)
	}
	for fields, want := range map[string]string{
		"url: 'swift://c'":                                               "state.url: needs state.ageRecipients",
		readers + ", url: /srv/state":                                    "swift:// or s3://",
		readers + ", url: 'swift://c/../d'":                              `".."`,
		readers + ", url: 'swift://me:hunter2@c/d'":                      "holds a login",
		readers + ", url: 's3://id:hunter2@host/bucket'":                 "go under state.s3",
		readers + ", url: 'swift://" + strings.Repeat("ü", 40) + "'":     "is longer than 240",
		readers + ", url: 's3://bucket', s3: {secretAccessKey: hunter2}": "state.s3.accessKeyID: is required",
	} {
		_, err := load(t, minimal+"state: {"+fields+"}")
		if err == nil || !strings.Contains(err.Error(), want) || strings.Count(err.Error(), "cluster.yaml:") != 1 || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want one error with %q", fields, err, want)
		}
	}
}

func TestTheStateStaysOutOfTheControllersReach(t *testing.T) {
	file := minimal + "controller: {image: example.org/controller:v1}\nbackup: {schedule: '17 * * * *', to: 'swift://c/" + mustLoad(t, minimal).Name + "/'}\n" +
		"state: {ageRecipients: [" + must.Value(age.GenerateX25519Identity()).Recipient().String() + "], url: "
	mustLoad(t, file+"'swift://c/state'}")
	_, err := load(t, file+"'swift://c'}")
	must.Fail(t, err, "state.url: puts the state among the backups")
}
