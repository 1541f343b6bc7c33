package helm

import (
	"encoding/json"

	"helm.sh/helm/v3/pkg/chart"
	helmrelease "helm.sh/helm/v3/pkg/release"

	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
)

func (r *Release) recordGiven(parsed *chart.Chart) {
	if r.Given == nil {
		return
	}
	if parsed.Metadata.Annotations == nil {
		parsed.Metadata.Annotations = map[string]string{}
	}
	text, _ := json.Marshal(r.Given) // Strings always encode.
	parsed.Metadata.Annotations[keys.Given] = string(text)
}

// Given returns the revision's Release.Given, or nil if it has no such record.
func (i *Info) Given() []string { return givenIn(i.last) }

func givenIn(revision *helmrelease.Release) (given []string) {
	if revision.Chart == nil || revision.Chart.Metadata == nil || json.Unmarshal([]byte(revision.Chart.Metadata.Annotations[keys.Given]), &given) != nil {
		return nil
	}
	return given
}
