// Package csi holds the chart of the Cinder CSI driver and its kustomization.
package csi

import (
	"embed"
	"io/fs"
)

//go:embed chart
var files embed.FS

// Kustomization is applied to the rendered chart.
//
//go:embed kustomization.yaml
var Kustomization []byte

// Chart is the chart's folder. Sub fails only for a name that is no valid path.
var Chart, _ = fs.Sub(files, "chart")
