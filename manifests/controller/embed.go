// Package controller holds the chart of openstack-talos-controller and its kustomization.
package controller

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
