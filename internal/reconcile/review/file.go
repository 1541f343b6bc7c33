// Package review owns saved plans: their file, the digests of what they were made from,
// and the comparison with the plan of the run that is to apply one. It makes no call.
package review

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"github.com/openstack-talos/openstack-talos/internal/base/atomicfile"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/textfile"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

const saveOne = "Save one with `plan --out FILE`."

// Read reads a file that Write has made.
func Read(path string) (*api.SavedPlan, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, problem.Usage("the saved plan: %w", err).Next(saveOne)
	}
	// The decoder goes on after a value of another type, so the version of a later format is still read.
	var file struct {
		api.SavedPlan
		Changes []api.Change `json:"changes"`
	}
	err = json.Unmarshal(text, &file)
	switch {
	case file.Changes != nil:
		return nil, problem.Usage("%s is what `plan -o json` prints, which does not say what it was made from", path).Next(saveOne)
	case errors.As(err, new(*json.SyntaxError)) && bytes.Contains(text, []byte(`"pluginVersion"`)):
		return nil, problem.Usage("the saved plan %s is damaged or cut short", path).Next("Fetch it again, or save a new one with `plan --out FILE`.")
	case file.Kind != api.SavedPlanKind:
		return nil, problem.Usage("%s is not a saved plan", path).Next(saveOne)
	case err != nil && file.APIVersion == api.SavedPlanAPIVersion:
		return nil, problem.Usage("the saved plan %s is damaged: %w", path, err).Next(saveOne)
	}
	return &file.SavedPlan, nil
}

// CheckWrite refuses a path at which Write would fail, or would replace anything but an earlier plan.
func CheckWrite(path string) error {
	const next = "Name another file, such as plan.json."
	if folder, err := os.Stat(filepath.Dir(path)); err != nil || !folder.IsDir() {
		return problem.Usage("there is no folder %s to save the plan in", filepath.Dir(path)).Next("Make it, or name another file.")
	}
	info, err := os.Stat(path)
	switch {
	case path == "-" || err == nil && !info.Mode().IsRegular():
		return problem.Usage("a plan is saved in a file, and %s is none", path).Next(next)
	case err != nil || info.Size() == 0:
		return nil //nolint:nilerr // Write reports what is wrong with the path.
	}
	if _, err := Read(path); err != nil {
		return problem.Usage("%s exists and is not a saved plan, so it is left as it is", path).Next(next)
	}
	return nil
}

// Write saves a plan as indented JSON. The same plan gives the same bytes.
func Write(path string, saved *api.SavedPlan) error {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(saved); err != nil {
		return err
	}
	if text.Len() > textfile.MaxSize {
		return problem.New("the plan is larger than the %d MiB that `up --plan` reads", textfile.MaxSize>>20).Next("Split the edit, such as into one add-on at a time.")
	}
	return atomicfile.Write(path, text.Bytes())
}
