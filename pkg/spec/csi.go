package spec

import "strings"

// CSI adjusts the Cinder CSI driver, which gives pods volumes.
type CSI struct {
	// Enabled is true by default if the cloud has Cinder. Turning it off removes the driver, and never a volume.
	Enabled *bool `json:"enabled,omitempty"`
	// DefaultVolumeType is the Cinder type of the default StorageClass, cinder. Without it, Cinder chooses.
	DefaultVolumeType string `json:"defaultVolumeType,omitempty"`
	// VolumeTypes are Cinder types, by name or ID, that each get a StorageClass named cinder-TYPE.
	VolumeTypes []string `json:"volumeTypes,omitempty"`
	// Zone is the Cinder availability zone of all volumes, which any node may then use. Without
	// it, a volume is made in its pod's zone if Cinder has the nodes' zones, and else where Cinder chooses.
	Zone string `json:"zone,omitempty"`
	// Values are Helm values for the embedded chart.
	Values map[string]any `json:"values,omitempty"`
	// Kustomize is a folder with a Kustomize overlay for the rendered chart.
	Kustomize string `json:"kustomize,omitempty"`
}

// DefaultStorageClass is the name of the StorageClass for claims that name none.
const DefaultStorageClass = "cinder"

// StorageClassOf returns the name of the StorageClass for an entry of VolumeTypes.
func StorageClassOf(volumeType string) string {
	return strings.TrimRight(notInLabels.ReplaceAllString(DefaultStorageClass+"-"+strings.ToLower(volumeType), "-"), "-")
}

// Off reports whether the file turns the driver off.
func (c CSI) Off() bool { return c.Enabled != nil && !*c.Enabled }

// Demanded reports whether the file asks for the driver, by turning it on or by any setting.
// A driver that cannot be installed is then an error, and is otherwise left out.
func (c CSI) Demanded() bool {
	return !c.Off() && (c.Enabled != nil || c.DefaultVolumeType+c.Zone+c.Kustomize != "" || len(c.VolumeTypes)+len(c.Values) > 0)
}

func (v validator) csi() {
	c := v.c.CSI
	v.text("csi.defaultVolumeType", c.DefaultVolumeType)
	v.text("csi.zone", c.Zone)
	v.texts("csi.volumeTypes", c.VolumeTypes)
	const next = "Give the type's ID, or name the class yourself under csi.values.storageClasses."
	types := map[string]string{}
	for i, volumeType := range c.VolumeTypes {
		class := StorageClassOf(volumeType)
		if other, taken := types[class]; taken {
			v.add(item("csi.volumeTypes", i), next, "%q and %q would both get the StorageClass %s", truncate(other), truncate(volumeType), truncate(class))
		} else if class == DefaultStorageClass || len(class) > 253 {
			v.add(item("csi.volumeTypes", i), next, "no StorageClass can be named after %q", truncate(volumeType))
		}
		types[class] = volumeType
	}
}
