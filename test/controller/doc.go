// Package controller tests openstack-talos-controller from end to end: `up` installs it, and the lab runs it from its pod's spec.
//
// The tests run on the simulator. With OPENSTACK_TALOS_TEST_CLOUD=openstack they run on the real OpenStack, as some do in `make test-openstack`.
package controller
