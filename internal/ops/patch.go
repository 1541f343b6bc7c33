package ops

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/pkg/patch"
)

// PatchOptions adjust Patch.
type PatchOptions struct {
	// Role is controlplane or worker. Without it, the patch suits both.
	Role string
	// TalosVersion defaults to that of the talosctl on PATH.
	TalosVersion string
	// OutputDir, if set, gets a file for each role.
	OutputDir string
}

// PatchResult is what Patch made, also if it then failed.
type PatchResult struct {
	Text []byte
	// Note says which Talos version the patch is for, if that is not plain.
	Note string
	// Written are the files in OutputDir.
	Written []string
}

// Patch makes the Talos config patch for an external cloud provider. It works offline.
func Patch(ctx context.Context, opts PatchOptions) (PatchResult, error) {
	role := patch.Role(strings.Replace(strings.ToLower(opts.Role), "control-plane", "controlplane", 1))
	version, note := opts.TalosVersion, ""
	if version == "" {
		version, note = installedTalosVersion(ctx)
	} else if catalog.Minor(version) > catalog.NewestTalos {
		note = "This plugin does not know Talos " + version + suitsAll
	}
	if err := ctx.Err(); err != nil {
		return PatchResult{}, err
	}
	text, err := patch.ExternalCloudProvider(role, version)
	if err != nil {
		return PatchResult{}, err
	}
	result := PatchResult{Text: text, Note: note}
	if opts.OutputDir == "" {
		return result, nil
	}
	roles := []patch.Role{role}
	if role == patch.AnyRole {
		roles = []patch.Role{patch.ControlPlane, patch.Worker}
	}
	result.Written, err = writePatches(opts.OutputDir, version, roles)
	return result, err
}

const suitsAll = ", so this patch has only the setting that suits every Talos version."

var talosctlTag = regexp.MustCompile(`(?m)^\s*Tag:\s+(v\d\S*)`)

// installedTalosVersion asks the talosctl on PATH. If that leads nowhere it
// returns no version, for which the patch suits every Talos.
func installedTalosVersion(ctx context.Context) (version, note string) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	talosctl := exec.CommandContext(ctx, "talosctl", "version", "--client")
	talosctl.WaitDelay = time.Second
	output, err := talosctl.Output()
	const fallback = suitsAll + " Choose one with --talos-version."
	switch tag := talosctlTag.FindSubmatch(output); {
	case errors.Is(err, exec.ErrNotFound):
		return "", "There is no talosctl on PATH" + fallback
	case err != nil || tag == nil:
		return "", "The talosctl on PATH did not tell its version" + fallback
	case catalog.Supported(string(tag[1]), "") != nil:
		return "", fmt.Sprintf("This plugin does not know talosctl %s%s", tag[1], fallback)
	default:
		return string(tag[1]), fmt.Sprintf("This patch is for Talos %s, the version of talosctl on PATH.", tag[1])
	}
}

// writePatches writes a file for each role, unless one of them exists with other content.
// It avoids the names controlplane.yaml and worker.yaml, under which
// `talosctl gen config` keeps a cluster's secrets.
func writePatches(dir, version string, roles []patch.Role) (written []string, err error) {
	paths, texts := make([]string, len(roles)), make([][]byte, len(roles))
	for i, role := range roles {
		if texts[i], err = patch.ExternalCloudProvider(role, version); err != nil {
			return written, err
		}
		paths[i] = filepath.Join(dir, string(role)+".patch.yaml")
		switch old, err := os.ReadFile(paths[i]); {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return written, err
		case !bytes.Equal(old, texts[i]):
			return nil, problem.New("%s exists and holds something else", paths[i]).Next("Remove it, or name another --output-dir. Nothing was written.")
		}
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return written, err
	}
	for i, path := range paths {
		if err := os.WriteFile(path, texts[i], 0o644); err != nil {
			return written, err
		}
		written = append(written, path)
	}
	return written, nil
}
