// Package infra owns a cluster's OpenStack resources: it observes them, and
// plans the steps that bring them to what is desired, or to nothing.
//
// Each kind of resource has one file. Planning claims the observed resources
// that the cluster uses and adds steps for those it lacks; whatever bears the
// cluster's mark and is left unclaimed is removed. Tearing down claims nothing.
package infra
