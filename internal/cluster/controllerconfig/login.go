package controllerconfig

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
)

// ReadLogin returns the login that the LoginSecret holds.
func ReadLogin(secret *corev1.Secret) (*clouds.Cloud, error) { panic("unwritten") }
