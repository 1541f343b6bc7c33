package roll

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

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
