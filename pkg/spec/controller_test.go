package spec

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func scaled(autoscale string) string {
	return "workers: [{name: w, count: 2, flavor: a, autoscale: " + autoscale + "}]\n"
}

func backedUp(fields string) string { return "backup: {schedule: '17 * * * *', " + fields + "}\n" }

func TestTheControllersDefaults(t *testing.T) {
	c := mustLoad(t, minimal+scaled("{max: 5}")+"repair: {enabled: yes}\n"+"backup: {schedule: ' 17  * * * * ', to: 'Swift://b/prod/'}")
	want := []any{
		&Autoscale{Max: 5, Flavors: []string{"a"}, IdleAfter: "5m"},
		Repair{Enabled: true, After: "5m", MaxUnhealthy: 34},
		&Backup{Schedule: "17 * * * *", To: "swift://b/prod", Keep: Keep{Last: 6, Hourly: 24, Daily: 7, Weekly: 4, Monthly: 6}},
	}
	for range 2 {
		if d := diff(want, []any{c.Workers[0].Autoscale, c.Repair, c.Backup}); d != "" {
			t.Error(d)
		}
		if err := c.Validate(); err != nil {
			t.Fatal(err)
		}
	}
}

func TestWhatNeedsTheController(t *testing.T) {
	const metrics = "addons: [{preset: metrics-server}]\n"
	for text, want := range map[string]bool{
		"":                            false,
		"repair: {enabled: false}":    false,
		"controller: {image: r.io/c}": false,
		scaled("{max: 3}"):            true,
		"repair: {enabled: true}":     true,
		backedUp("to: 'swift://b'"):   true,
		metrics:                       true,
		metrics + "kubernetes: {kubeletCertificates: false}": false,
		"kubernetes: {kubeletCertificates: true}":            true,
	} {
		if got := mustLoad(t, minimal+text).NeedsController(); got != want {
			t.Errorf("got %t for %s", got, text)
		}
	}
}

func TestAPoolThatScalesFromZeroKeepsPodsOffTheControlPlanes(t *testing.T) {
	if mustLoad(t, minimal+"workers: [{name: w, count: 0, flavor: a, autoscale: {max: 1}}]").SchedulableControlPlanes() {
		t.Error("the control planes would take the pods, and the pool would never grow")
	}
}

func TestTheScheduleIsInUTC(t *testing.T) {
	after := time.Date(2027, 1, 2, 3, 0, 0, 0, time.FixedZone("east", 5*3600))
	if got, want := (Backup{Schedule: "30 23 * * *"}).Next(after), time.Date(2027, 1, 1, 23, 30, 0, 0, time.UTC); !got.Equal(want) {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestTheControllersMistakes(t *testing.T) {
	const key = "accessKeyID: a, secretAccessKey: b"
	for text, want := range map[string]string{
		scaled("{}"):                        "workers[0].autoscale.max: must be more than count",
		scaled("{max: 2}"):                  "workers[0].autoscale.max: must be more than count",
		scaled("{max: 5001}"):               "workers[0].autoscale.max: must be from 1 to 5000",
		scaled("{max: 3, min: 1}"):          "workers[0].autoscale.min: unknown field",
		scaled("{max: 3, flavors: []}"):     "workers[0].autoscale.flavors: is empty",
		scaled("{max: 3, flavors: [a, a]}"): "is listed twice",
		scaled("{max: 3, idleAfter: 300}"):  `idleAfter: "300" is not a time`,
		scaled("{max: 3, idleAfter: -1s}"):  "idleAfter: must be from 0s to 720h",
		scaled("{max: 3}") + "talos: {version: 1.11.6}\nkubernetes: {version: 1.29.5}": "need Kubernetes 1.30",
		"repair: {}":                                                             "repair.enabled: is required",
		"repair: {after: 10m}":                                                   "repair.enabled: is required",
		"repair: {enabled: true, after: 1s}":                                     "repair.after: must be from 10s",
		"repair: {enabled: true, maxUnhealthy: 0}":                               "repair.maxUnhealthy: must be from 1 to 100",
		"backup: {to: 'swift://b'}":                                              "backup.schedule: is required",
		"backup: {to: 'swift://b', schedule: 17 *}":                              "is not a cron expression",
		"backup: {to: 'swift://b', schedule: TZ=x}":                              "time zones and intervals are not supported",
		"backup: {to: 'swift://b', schedule: '0 0 30 2 *'}":                      "a day that never comes",
		backedUp("keep: {last: 1}"):                                              "backup.to: is required",
		backedUp("to: /srv/backups"):                                             "swift:// or s3://",
		backedUp("to: 'swift:///x'"):                                             "names no container",
		backedUp("to: 'swift://b/../c'"):                                         `".."`,
		backedUp("to: 'swift://b', keep: {last: 0}"):                             "backup.keep: keeps nothing",
		backedUp("to: 'swift://b', keep: {daily: -1}"):                           "backup.keep.daily: must be from 0",
		backedUp("to: 'swift://b', s3: {" + key + "}"):                           "backup.s3: cannot be used with a swift:// URL",
		backedUp("to: 's3://bucket'"):                                            "backup.s3: is required",
		backedUp("to: 's3://id:hunter2@host/bucket'"):                            "must start with a bucket",
		backedUp("to: 's3://bucket', s3: {accessKeyID: a}"):                      "backup.s3.secretAccessKey: is required",
		backedUp("to: 's3://bucket', s3: {endpoint: host, " + key + "}"):         "backup.s3.endpoint: is not a URL",
		backedUp("to: 's3://bucket', s3: {endpoint: 'http://h/b', " + key + "}"): "only a host and a port",
		backedUp("to: 's3://bucket', s3: {caCert: ca.pem, " + key + "}"):         "holds no certificate",
		"controller: {image: 'https://r.io/c'}":                                  "controller.image: is not an image reference",
		"controller: {image: r.io/c, external: true}":                            "cannot be used with controller.external",
		"controller: {values: {image: r.io/c}}":                                  "controller.values.image: follows from",
		"controller: {ownNodePools: true}":                                       "needs a pool of workers",
	} {
		_, err := load(t, minimal+text)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Count(err.Error(), "cluster.yaml:") != 1 || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want one error with %q", text, err, want)
		}
	}
}

func TestTheLoginToS3IsSecret(t *testing.T) {
	text := minimal + backedUp("to: 's3://bucket', s3: {accessKeyID: !env S3_ID, secretAccessKey: in-the-file}")
	t.Setenv("S3_ID", "from-outside")
	c := mustLoad(t, text)
	if c.Backup.S3.AccessKeyID != "from-outside" || !slices.Equal(c.Secrets(), []string{"from-outside", "in-the-file"}) {
		t.Errorf("got %+v, with the secrets %q", c.Backup.S3, c.Secrets())
	}

	t.Setenv("S3_ID", "")
	if _, err := Load(c.File()); err == nil || !strings.Contains(err.Error(), "S3_ID is not set") {
		t.Errorf("without the variable: %v", err)
	}
	if lenient, err := LoadLenient(c.File()); err != nil || lenient.Incomplete() == nil {
		t.Errorf("`down` must not need the key: %v", err)
	}
}
