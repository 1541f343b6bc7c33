package catalog

import "k8s.io/apimachinery/pkg/util/version"

// Etcd returns the minor version of etcd that comes with a Talos version.
func Etcd(talos string) string {
	if talosMinor(talos) >= 14 {
		return "3.7"
	}
	return "3.6"
}

// EtcdReads reports whether a version of etcd starts on the data of another. What is no version is given the benefit of the doubt.
func EtcdReads(etcd, data string) bool {
	runs, err := version.ParseMajorMinor(etcd)
	if err != nil {
		return true
	}
	needed, err := version.ParseMajorMinor(data)
	return err != nil || runs.AtLeast(needed)
}
