package helm

import (
	"encoding/json"

	"helm.sh/helm/v3/pkg/chart"
	helm "helm.sh/helm/v3/pkg/release"
)

// givenAnnotation holds Release.Given in JSON. Helm stores a chart's metadata with each revision, and no object gets it.
const givenAnnotation = "openstack-talos/given"

func (r *Release) noteGiven(parsed *chart.Chart) {
	if r.Given == nil {
		return
	}
	if parsed.Metadata.Annotations == nil {
		parsed.Metadata.Annotations = map[string]string{}
	}
	text, _ := json.Marshal(r.Given) // Strings always encode.
	parsed.Metadata.Annotations[givenAnnotation] = string(text)
}

// Given returns the revision's Release.Given, or nil if it has no such record.
func (i *Info) Given() []string { return givenIn(i.last) }

func givenIn(revision *helm.Release) (given []string) {
	if revision.Chart == nil || revision.Chart.Metadata == nil || json.Unmarshal([]byte(revision.Chart.Metadata.Annotations[givenAnnotation]), &given) != nil {
		return nil
	}
	return given
}
