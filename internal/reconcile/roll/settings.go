package roll

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/encoder"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
)

// settings is a machine config as plain values. Those of the main document stand
// under "machine" and "cluster", and each other document under its kind and name.
type settings map[string]any

func settingsOf(cfg config.Provider) (settings, error) {
	text, err := cfg.EncodeBytes(encoder.WithComments(encoder.CommentsDisabled))
	if err != nil {
		return nil, err
	}
	all := settings{}
	for documents := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document map[string]any
		if err := documents.Decode(&document); errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			// The parser's message may quote a secret.
			return nil, errors.New("the machine config is not valid YAML")
		}
		kind, _ := document["kind"].(string)
		name, _ := document["name"].(string)
		if kind == "" {
			maps.Copy(all, document)
			continue
		}
		if all[kind] == nil {
			all[kind] = map[string]any{}
		}
		fields(all[kind])[name] = document
	}
}

func fields(value any) map[string]any {
	found, _ := value.(map[string]any)
	return found
}

// at returns the value at a path such as machine.kubelet, or nil.
func (s settings) at(path string) any {
	var value any = map[string]any(s)
	for key := range strings.SplitSeq(path, ".") {
		value = fields(value)[key]
	}
	return value
}

// edit is the step from one machine config to another.
type edit struct{ from, to settings }

func editOf(from, to config.Provider) (edit, error) {
	before, err1 := settingsOf(from)
	after, err2 := settingsOf(to)
	return edit{before, after}, errors.Join(err1, err2)
}

// editBesideMetadataBlock leaves out that block, which no user wrote and which cannot cut a node off.
func editBesideMetadataBlock(from, to config.Provider) (edit, error) {
	from, err1 := machineconfig.WithoutMetadataBlock(from)
	to, err2 := machineconfig.WithoutMetadataBlock(to)
	if err := errors.Join(err1, err2); err != nil {
		return edit{}, err
	}
	return editOf(from, to)
}

// drops reports whether a value goes or changes. One that moves within its list stays.
func (e edit) drops() bool { return !holds(map[string]any(e.to), map[string]any(e.from)) }

func holds(whole, part any) bool {
	switch part := part.(type) {
	case map[string]any:
		for key, value := range part {
			if !holds(fields(whole)[key], value) {
				return false
			}
		}
		return true
	case []any:
		list, _ := whole.([]any)
		return !slices.ContainsFunc(part, func(entry any) bool {
			return !slices.ContainsFunc(list, func(other any) bool { return holds(other, entry) })
		})
	}
	return reflect.DeepEqual(whole, part)
}

func (e edit) touches(paths ...string) bool {
	return slices.ContainsFunc(paths, func(path string) bool { return !reflect.DeepEqual(e.from.at(path), e.to.at(path)) })
}

// programs lists those of Kubernetes that the edit gives other settings.
func (e edit) programs() (programs []string) {
	for program, paths := range map[string][]string{
		k8s.KubeletID:           {"machine.kubelet", "cluster.allowSchedulingOnControlPlanes"},
		k8s.APIServerID:         {"cluster.apiServer"},
		k8s.ControllerManagerID: {"cluster.controllerManager"},
		k8s.SchedulerID:         {"cluster.scheduler"},
	} {
		if e.touches(paths...) {
			programs = append(programs, program)
		}
	}
	slices.Sort(programs)
	return programs
}

// takesBoot reports whether the edit holds something that this Talos reads only as it boots.
func (e edit) takesBoot(version string) bool {
	if e.touches("machine.env", "EnvironmentConfig", "machine.files", "machine.disks", "machine.systemDiskEncryption", "cluster.etcd") {
		return true
	}
	// A module can be loaded at once, but not unloaded or given other parameters.
	modules, _ := e.from.at("machine.kernel.modules").([]any)
	kept, _ := e.to.at("machine.kernel.modules").([]any)
	for _, module := range modules {
		if !slices.ContainsFunc(kept, func(other any) bool { return reflect.DeepEqual(module, other) }) {
			return true
		}
	}
	// A volume's keys are brought in line when it is opened.
	for _, kind := range volumeKinds {
		for name, volume := range fields(e.from[kind]) {
			if now := fields(e.to[kind])[name]; now != nil && !reflect.DeepEqual(fields(volume)["encryption"], fields(now)["encryption"]) {
				return true
			}
		}
	}
	// Until 1.14 nothing restarts containerd, which pulls the pods' images with the logins that it started with.
	return catalog.Minor(version) < 14 && (e.touches("RegistryAuthConfig") || !reflect.DeepEqual(e.from.logins(), e.to.logins()))
}

func (s settings) logins() map[string]any {
	logins := map[string]any{}
	for host, registry := range fields(s.at("machine.registries.config")) {
		if login := fields(registry)["auth"]; login != nil {
			logins[host] = login
		}
	}
	return logins
}

// outgrows reports whether the edit adds a kind of document that this Talos cannot load.
func (e edit) outgrows(version string) bool {
	for kind := range e.to {
		if e.from[kind] == nil && catalog.DocumentSince(kind) > catalog.Minor(version) {
			return true
		}
	}
	return false
}

// needsReboot also finds a config that the node would refuse. The node's own
// answer is not enough: it overlooks some settings, and from 1.14 is always no.
func (e edit) needsReboot(ctx context.Context, machine talos.Node, version string, text []byte) (bool, error) {
	reboot, err := machine.NeedsReboot(ctx, text)
	return reboot || e.takesBoot(version), err
}

// formats returns how each volume that the config names is encrypted, with "" for not at all.
// Keys are left out, as Talos brings them in line when it opens the volume.
func (s settings) formats() map[string]string {
	formats := map[string]string{}
	note := func(name string, encryption any) {
		if found := fields(encryption); len(found) > 0 {
			formats[name] = fmt.Sprint(found["cipher"], found["keySize"], found["blockSize"])
		} else if _, known := formats[name]; !known {
			formats[name] = ""
		}
	}
	for _, name := range []string{"state", "ephemeral"} {
		note(strings.ToUpper(name), s.at("machine.systemDiskEncryption."+name))
	}
	for _, kind := range volumeKinds {
		for name, volume := range fields(s[kind]) {
			note(name, fields(volume)["encryption"])
		}
	}
	return formats
}

var volumeKinds = []string{"VolumeConfig", "UserVolumeConfig", "RawVolumeConfig", "SwapVolumeConfig"}

// reformats names the existing volumes whose encryption the edit turns on or off, or gives another
// cipher. Talos formats only an empty partition, and fails to open one that is not as its config says.
func (e edit) reformats() (names []string) {
	was, is := e.from.formats(), e.to.formats()
	for _, name := range slices.Sorted(maps.Keys(is)) {
		if before, exists := was[name]; exists && before != is[name] {
			names = append(names, name)
		}
	}
	return names
}

// mayUndo judges two configs that differ. One without a checksum cannot tell who wrote it, so there any value counts that goes.
func mayUndo(origin machineconfig.Origin, running, wanted config.Provider) (bool, error) {
	if origin != machineconfig.Unsigned {
		return origin == machineconfig.Edited, nil
	}
	if _, partial := running.(interface{ Unknown() []string }); partial {
		return true, nil
	}
	change, err := editBesideMetadataBlock(running, wanted)
	return change.drops(), err
}
