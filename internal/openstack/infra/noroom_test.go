package infra

import "testing"

// The messages are those of Nova, Neutron, Cinder and oslo.limit.
func TestNoRoom(t *testing.T) {
	type verdict struct{ quota, anyFlavor bool }
	const aborted = "Build of instance 1b2c aborted: "
	for message, want := range map[string]*verdict{
		"No valid host was found. There are not enough hosts available.":                                              {},
		"Exceeded maximum number of retries. Exhausted all hosts available for retrying build failures":               {},
		"The requested availability zone is not available":                                                            {anyFlavor: true},
		"Quota exceeded for cores, ram: Requested 4, 8192, but already used 18, 51200 of 20, 51200 cores, ram":        {quota: true},
		"Quota exceeded for cores, instances: Requested 1, 1, but already used 20, 10 of 20, 10 cores, instances":     {true, true},
		"Project p is over a limit for [Resource class:VCPU is over limit of 20 due to current usage 20 and delta 1]": {quota: true},
		"Project p is over a limit for [Resource servers is over limit of 10 due to current usage 10 and delta 1]":    {true, true},
		"Quota exceeded, too many servers in group":                                                                   {true, true},
		"Quota exceeded, too many server groups.":                                                                     {true, true},
		"Quota exceeded for resources: ['port'].":                                                                     {true, true},
		"No more IP addresses available on network 1b2c.":                                                             {true, true},
		aborted + "VolumeLimitExceeded: Maximum number of volumes allowed (10) exceeded for quota 'volumes'.":         {true, true},
		aborted + "Requested volume or snapshot exceeds allowed gigabytes_fast quota. Requested 20G, quota is 9G":     {true, true},
		aborted + "Volume 1b2c did not finish being created even after we waited 187 seconds or 61 attempts.":         nil,
		"Image 1b2c could not be found.":                                                                              nil,
	} {
		got := Template{DiskGiB: 20}.noRoom(message)
		if (got == nil) != (want == nil) || got != nil && (verdict{got.Quota, got.AnyFlavor} != *want || got.Message != message) {
			t.Errorf("%s: got %#v, want %v", message, got, want)
		}
	}
	if got := (Template{}).noRoom("VolumeLimitExceeded"); !got.Quota || got.AnyFlavor {
		t.Errorf("a flavor with a disk needs no volume, but got %#v", got)
	}
}
