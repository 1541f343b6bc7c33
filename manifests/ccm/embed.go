// Package ccm holds the chart of the OpenStack cloud controller manager and its kustomization.
package ccm

import (
	"embed"
	"io/fs"
)

//go:embed chart
var files embed.FS

// Kustomization is applied to whichever chart installs the CCM.
//
//go:embed kustomization.yaml
var Kustomization []byte

// Chart is the chart's folder. Sub fails only for a name that is no valid path.
var Chart, _ = fs.Sub(files, "chart")
