// Package programs finds the pinned programs that the Makefile puts in .tools/bin, and those built from the checkout.
package programs

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
)

// Root returns the checkout that holds this executable, the working directory
// or, failing those, the source that it was built from.
func Root() (string, error) {
	executable, _ := os.Executable()
	working, _ := os.Getwd()
	_, source, _, _ := runtime.Caller(0)
	for _, dir := range []string{executable, working, source} {
		for ; filepath.IsAbs(dir) && dir != "/"; dir = filepath.Dir(dir) {
			if _, err := os.Stat(filepath.Join(dir, "hack", "lab", "programs")); err == nil {
				return dir, nil
			}
		}
	}
	return "", errors.New("cannot find the openstack-talos checkout; run bin/lab from there")
}

// Dir returns the checkout's .tools/bin, which need not exist.
func Dir() (string, error) {
	root, err := Root()
	return filepath.Join(root, ".tools", "bin"), err
}

// Find returns the path of a program in Dir.
func Find(name string) (string, error) {
	dir, err := Dir()
	if err != nil {
		return "", err
	}
	path, err := exec.LookPath(filepath.Join(dir, name))
	if err != nil {
		return "", fmt.Errorf("%s is not in %s; run `make tools`", name, dir)
	}
	return path, nil
}
