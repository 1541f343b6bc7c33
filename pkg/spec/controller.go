package spec

import (
	"slices"
	"time"
)

// Autoscale lets a pool grow above its count.
type Autoscale struct {
	// Max is the most nodes that the pool may have, those of count included.
	Max int `json:"max"`
	// Flavors are the Nova flavors, by name or ID, among which the controller chooses. The default is the pool's flavor.
	Flavors []string `json:"flavors,omitempty"`
	// IdleAfter is how long a node's pods must stay the same before it may be consolidated. The default is 5m.
	IdleAfter Duration `json:"idleAfter,omitempty"`
}

// Repair describes how the controller replaces workers that have failed.
type Repair struct {
	// Enabled turns it on.
	Enabled bool `json:"enabled,omitempty"`
	// After is how long a worker may be NotReady. The default is 5m.
	After Duration `json:"after,omitempty"`
	// MaxUnhealthy is the percentage of all workers, rounded up, above which none is replaced. The default is 34.
	MaxUnhealthy int `json:"maxUnhealthy,omitempty"`
}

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

// Controller adjusts openstack-talos-controller.
type Controller struct {
	// Image is its container image. The default is the one that was published with the plugin, if any.
	Image string `json:"image,omitempty"`
	// External says that you run the program outside the cluster, so `up` installs all but its pod.
	External bool `json:"external,omitempty"`
	// OwnNodePools runs Karpenter for NodePools that you write, although no pool has autoscale.
	OwnNodePools bool `json:"ownNodePools,omitempty"`
	// CredentialCloud is an entry of clouds.yaml whose credential the controller uses, in place
	// of an application credential made for it. It is never deleted.
	CredentialCloud string `json:"credentialCloud,omitempty"`
	// Values are Helm values for the embedded chart.
	Values map[string]any `json:"values,omitempty"`
}

// Duration is a time such as 90s, 5m or 1h30m.
type Duration string

// Value returns the time. It is 0 for a text that Validate refuses.
func (d Duration) Value() time.Duration {
	value, _ := time.ParseDuration(string(d))
	return value
}

// Scales reports whether the controller runs Karpenter.
func (c *Cluster) Scales() bool {
	return c.Controller.OwnNodePools || slices.ContainsFunc(c.Workers, func(pool Pool) bool { return pool.Autoscale != nil })
}

// ControllerBuildsWorkers reports whether the controller needs the templates of the worker pools.
func (c *Cluster) ControllerBuildsWorkers() bool { return c.Scales() || c.Repair.Enabled }

// SignsKubeletCertificates reports whether kubelets ask the cluster for their serving certificates.
func (c *Cluster) SignsKubeletCertificates() bool {
	if c.Kubernetes.KubeletCertificates != nil {
		return *c.Kubernetes.KubeletCertificates
	}
	return slices.ContainsFunc(c.Addons, func(addon Addon) bool { return addon.Preset == PresetMetricsServer })
}

// NeedsController reports whether the file asks for anything that the controller does.
func (c *Cluster) NeedsController() bool {
	return c.ControllerBuildsWorkers() || c.Backup != nil || c.SignsKubeletCertificates()
}
