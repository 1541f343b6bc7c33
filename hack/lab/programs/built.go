package programs

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/gofrs/flock"
)

const (
	// Controller names the program and its image.
	Controller = "openstack-talos-controller"
	// BuiltVariable names the folder into which hack/test.sh has built the checkout's programs.
	BuiltVariable = "OPENSTACK_TALOS_TEST_BIN"
)

// Build brings the checkout's bin up to date for some main packages, and returns that folder.
func Build(ctx context.Context, packages ...string) (string, error) {
	if dir := os.Getenv(BuiltVariable); dir != "" {
		return dir, nil
	}
	root, err := Root()
	if err != nil {
		return "", err
	}
	lock := flock.New(filepath.Join(root, "cmd"), flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	if err := lock.Lock(); err != nil {
		return "", err
	}
	dir := filepath.Join(root, "bin")
	cmd := exec.CommandContext(ctx, "go", append([]string{"install"}, packages...)...)
	cmd.Dir, cmd.Env = root, append(os.Environ(), "GOBIN="+dir)
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return dir, nil
}

// BuiltController returns the path of the controller. `make build` puts it beside the lab, and a test builds it.
func BuiltController(ctx context.Context) (string, error) {
	executable, _ := os.Executable()
	if path, err := exec.LookPath(filepath.Join(filepath.Dir(executable), Controller)); err == nil {
		return path, nil
	}
	dir, err := Build(ctx, "./cmd/"+Controller)
	if err != nil {
		return "", err
	}
	return filepath.Join(dir, Controller), nil
}
