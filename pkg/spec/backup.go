package spec

import (
	"cmp"
	"crypto/x509"
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

// Backup describes the snapshots of etcd that the controller takes on a schedule.
type Backup struct {
	// Schedule is a cron expression of five fields, in UTC, such as "17 * * * *".
	Schedule string `json:"schedule"`
	// To is swift://CONTAINER/PREFIX in the cluster's project, or s3://BUCKET/PREFIX.
	To string `json:"to"`
	// Keep says which backups stay. The newest always does.
	Keep Keep `json:"keep,omitzero"`
	// S3 is the server and the login for an s3:// URL.
	S3 *S3 `json:"s3,omitempty"`
}

// Keep thins backups with age. A backup stays if any field keeps it. If the file sets none, they are 6, 24, 7, 4 and 6.
type Keep struct {
	// Last keeps that many of the newest backups.
	Last int `json:"last,omitempty"`
	// Hourly keeps the newest backup of each of that many hours that have one.
	Hourly int `json:"hourly,omitempty"`
	// Daily does the same for days.
	Daily int `json:"daily,omitempty"`
	// Weekly does the same for weeks.
	Weekly int `json:"weekly,omitempty"`
	// Monthly does the same for months.
	Monthly int `json:"monthly,omitempty"`
}

// S3 is an S3 server and a login to it.
type S3 struct {
	// Endpoint is the server's URL. The default is AWS.
	Endpoint string `json:"endpoint,omitempty"`
	// Region is the bucket's region, for servers that demand one.
	Region string `json:"region,omitempty"`
	// AccessKeyID is the public half of the key.
	AccessKeyID string `json:"accessKeyID"`
	// SecretAccessKey is the secret half. Give it with !env or !file.
	SecretAccessKey string `json:"secretAccessKey"`
	// CACert is the certificate of the server's private CA, in PEM. Give it with !file.
	CACert string `json:"caCert,omitempty"`
}

// Next returns the first time of the schedule after the given one. It is zero for a schedule that Validate refuses.
func (b Backup) Next(after time.Time) time.Time {
	schedule, err := parseSchedule(b.Schedule)
	if err != nil {
		return time.Time{}
	}
	return schedule.Next(after.UTC())
}

func parseSchedule(text string) (cron.Schedule, error) {
	// A time zone needs a database that the controller's image lacks, and an interval has no fixed times.
	if strings.Contains(text, "TZ=") || strings.HasPrefix(text, "@every") {
		return nil, errors.New("time zones and intervals are not supported")
	}
	return cron.ParseStandard(text)
}

const maxKept = 1000

var s3Bucket = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$`)

func (v validator) backup() {
	b := v.c.Backup
	if b == nil {
		return
	}
	v.schedule(b)
	v.destination(b)
	if b.Keep == (Keep{}) {
		if _, written := v.source.lines["backup.keep"]; written {
			v.add("backup.keep", "Set at least one of its fields to 1 or more, or remove it.", "keeps nothing")
		}
		b.Keep = Keep{Last: 6, Hourly: 24, Daily: 7, Weekly: 4, Monthly: 6}
	}
	v.between("backup.keep.last", b.Keep.Last, 0, maxKept)
	v.between("backup.keep.hourly", b.Keep.Hourly, 0, maxKept)
	v.between("backup.keep.daily", b.Keep.Daily, 0, maxKept)
	v.between("backup.keep.weekly", b.Keep.Weekly, 0, maxKept)
	v.between("backup.keep.monthly", b.Keep.Monthly, 0, maxKept)
}

func (v validator) schedule(b *Backup) {
	const field = "backup.schedule"
	const next = `Write minute, hour, day, month and weekday (0 to 6) in quotes, such as "17 * * * *". The time is UTC.`
	b.Schedule = strings.Join(strings.Fields(b.Schedule), " ")
	_, err := parseSchedule(b.Schedule)
	switch {
	case b.Schedule == "":
		v.add(field, next, "is required")
	case err != nil:
		v.add(field, next, "%q is not a cron expression: %s", truncate(b.Schedule), truncate(err.Error()))
	case b.Next(time.Now()).IsZero():
		v.add(field, next, "%q names a day that never comes", truncate(b.Schedule))
	}
}

func (v validator) destination(b *Backup) {
	switch scheme := v.bucketURL("backup.to", "backup.s3", &b.To); {
	case scheme == "s3" && b.S3 == nil:
		v.add("backup.s3", "Give accessKeyID and secretAccessKey, and endpoint unless it is AWS.", "is required for an s3:// URL")
	case scheme == "s3":
		v.s3("backup.s3", "backup.to", b.S3)
	case scheme == "swift":
		v.exclude("backup.s3", b.S3 != nil, "a swift:// URL", "Swift takes the cluster's own login. Remove it.")
	}
}

// bucketURL normalises a URL, and returns its scheme if it is valid. It does not quote the URL, as that may hold a key.
func (v validator) bucketURL(field, s3Field string, url *string) string {
	const next = "Write swift://CONTAINER/PREFIX or s3://BUCKET/PREFIX. The prefix is optional."
	scheme, rest, _ := strings.Cut(*url, "://")
	scheme, rest = strings.ToLower(scheme), strings.TrimRight(rest, "/")
	container, _, _ := strings.Cut(rest, "/")
	v.text(field, *url)
	switch path := "/" + rest + "/"; {
	case *url == "":
		v.add(field, next, "is required")
	case scheme != "swift" && scheme != "s3":
		v.add(field, next, "is not a URL that starts with swift:// or s3://")
	case container == "":
		v.add(field, next, "names no container or bucket")
	case strings.Contains(path, "//") || strings.Contains(path, "/./") || strings.Contains(path, "/../"):
		v.add(field, next, `has an empty part, "." or ".."`)
	case scheme == "s3" && !s3Bucket.MatchString(container):
		v.add(field, "The server and the key go under "+s3Field+".", "must start with a bucket of 3 to 63 lower-case letters, digits, dots and hyphens")
	case strings.Contains(rest, "@") && strings.Contains(container, ":"):
		v.add(field, "Swift takes the cloud's login. Remove it.", "holds a login")
	}
	if v.isReported(field) {
		return ""
	}
	*url = scheme + "://" + rest
	return scheme
}

func (v validator) s3(field, urlField string, s *S3) {
	endpoint := field + ".endpoint"
	if s.Endpoint != "" {
		s.Endpoint = strings.TrimRight(s.Endpoint, "/")
		parsed := v.url(endpoint, s.Endpoint, "https://s3.example.com", "https", "http")
		if parsed != nil && (parsed.User != nil || cmp.Or(parsed.Path, parsed.RawQuery, parsed.Fragment) != "") {
			v.add(endpoint, "The bucket goes in "+urlField+", and the key in accessKeyID and secretAccessKey.", "must hold only a host and a port")
		}
	}
	v.text(field+".region", s.Region)
	if s.AccessKeyID == "" {
		v.add(field+".accessKeyID", "Write it as !env AWS_ACCESS_KEY_ID.", "is required")
	}
	if s.SecretAccessKey == "" {
		v.add(field+".secretAccessKey", "Write it as !env AWS_SECRET_ACCESS_KEY.", "is required")
	}
	// A key that stands in the file itself must be hidden too.
	v.c.source.secrets.Add(s.SecretAccessKey)
	if s.CACert != "" && !v.source.secrets.Withheld && !x509.NewCertPool().AppendCertsFromPEM([]byte(s.CACert)) {
		v.add(field+".caCert", "Write it as !file PATH.", "holds no certificate in PEM")
	}
}
