package clouds

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/textfile"
)

func (o Options) env(name string) string {
	if o.Getenv == nil {
		return os.Getenv(name)
	}
	return o.Getenv(name)
}

func (o Options) home() string {
	if runtime.GOOS == "windows" {
		return cmp.Or(o.env("USERPROFILE"), o.env("HOME"))
	}
	return cmp.Or(o.env("SNAP_REAL_HOME"), o.env("HOME"))
}

func (o Options) expandHome(path string) string {
	if rest, ok := strings.CutPrefix(filepath.ToSlash(path), "~/"); ok && o.home() != "" {
		return filepath.Join(o.home(), rest)
	}
	return path
}

// folders lists where the CLI looks, in its order.
func (o Options) folders() []string {
	folders := []string{"."}
	add := func(root string, below ...string) {
		if path := filepath.Join(root, filepath.Join(below...)); root != "" && !slices.Contains(folders, path) {
			folders = append(folders, path)
		}
	}
	switch runtime.GOOS {
	case "windows":
		add(o.env("LOCALAPPDATA"), "OpenStack", "openstack")
		add(o.home(), ".config", "openstack")
		add(o.env("ProgramData"), "OpenStack", "openstack")
		return folders
	case "darwin":
		add(o.home(), "Library", "Application Support", "openstack")
		add(o.home(), "Library", "Preferences", "openstack")
		add(o.home(), ".config", "openstack")
		add("/Library", "Application Support", "openstack")
	default:
		add(o.env("XDG_CONFIG_HOME"), "openstack")
		add(o.home(), ".config", "openstack")
		for _, root := range filepath.SplitList(cmp.Or(o.env("XDG_CONFIG_DIRS"), "/etc/xdg")) {
			add(root, "openstack")
		}
	}
	add("/etc", "openstack")
	return folders
}

// readFirst reads the first file of that name, trying override before the usual
// places. With no such file, it returns an empty path.
func (o Options) readFirst(name, override string) (string, tree, error) {
	var paths []string
	if override != "" {
		paths = append(paths, o.expandHome(override))
	}
	for _, folder := range o.folders() {
		for _, suffix := range []string{".yaml", ".yml", ".json"} {
			paths = append(paths, filepath.Join(folder, name+suffix))
		}
	}
	for i, path := range paths {
		// A folder that is closed to this user is skipped, as the CLI does.
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOTDIR) {
			continue
		}
		text, err := textfile.Read(path)
		if errors.Is(err, fs.ErrPermission) && (i > 0 || override == "") && strings.HasPrefix(path, "/etc/") {
			continue
		} else if err != nil {
			return "", nil, problem.Usage("%w", err)
		}
		content, err := parse(path, text)
		return path, content, err
	}
	return "", nil, nil
}

// entries returns the clouds of clouds.yaml with secure.yaml laid over them, and
// the files that they came from.
func (o Options) entries() (tree, string, error) {
	var all tree
	var paths []string
	for _, file := range [][2]string{{"clouds", "OS_CLIENT_CONFIG_FILE"}, {"secure", "OS_CLIENT_SECURE_FILE"}} {
		path, content, err := o.readFirst(file[0], o.env(file[1]))
		if err != nil {
			return nil, "", err
		}
		if path != "" {
			all, paths = merge(all, content.child("clouds")), append(paths, path)
		}
	}
	return all, strings.Join(paths, " and "), nil
}

// searched tells a user whose cloud was not found where it was looked for.
func (o Options) searched(read string) string {
	text := "No clouds.yaml is in " + strings.Join(o.folders(), ", ") + "."
	if read != "" {
		text = `Clouds are read from under "clouds:" in ` + read + "."
	}
	if path := o.env("OS_CLIENT_CONFIG_FILE"); path != "" && !strings.HasPrefix(read, o.expandHome(path)) {
		text = "OS_CLIENT_CONFIG_FILE names " + path + ", which does not exist. " + text
	}
	return text
}
