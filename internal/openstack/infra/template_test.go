package infra

import "testing"

func TestWhatAFlavorBootsFrom(t *testing.T) {
	for name, c := range map[string]struct {
		template       Template
		ram, disk      int
		volume, system int
		fits           bool
	}{
		"its disk":              {Template{}, 2048, 40, 0, 40, true},
		"no disk":               {Template{}, 2048, 0, 20, 20, true},
		"no disk, no Cinder":    {Template{NoCinder: true}, 2048, 0, 20, 20, false},
		"the file's disk":       {Template{DiskGiB: 50}, 2048, 5, 50, 50, true},
		"a volume type":         {Template{VolumeType: "fast"}, 2048, 40, 20, 20, true},
		"a large image":         {Template{LeastDiskGiB: 30}, 2048, 0, 30, 30, true},
		"its disk is too small": {Template{LeastDiskGiB: 10}, 2048, 5, 0, 5, false},
		"too little RAM":        {Template{LeastRAM: 1000}, 512, 40, 0, 40, false},
	} {
		flavor := Flavor{RAM: c.ram, DiskGiB: c.disk}
		volume, system, err := c.template.VolumeGiB(flavor), c.template.SystemDiskGiB(flavor), c.template.Fits(flavor)
		if volume != c.volume || system != c.system || (err == nil) != c.fits {
			t.Errorf("%s: a volume of %d GiB, a system disk of %d GiB, and %v", name, volume, system, err)
		}
	}
}
