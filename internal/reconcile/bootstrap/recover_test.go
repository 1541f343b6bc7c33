package bootstrap

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestAnUploadOutlivesAReboot(t *testing.T) {
	const reboot = 5 * time.Minute
	for _, c := range []struct {
		name string
		// The node goes down so long after the start, and from then on at each interval.
		first, interval, upload time.Duration
		says                    string
	}{
		{"a slow one that began late", 35 * time.Minute, 70 * time.Minute, 50 * time.Minute, "<nil>"},
		{"one that no boot has room for", 65 * time.Minute, 70 * time.Minute, 80 * time.Minute, "broke off after 1h5m0s"},
		{"a line that keeps breaking", 10 * time.Minute, 15 * time.Minute, 20 * time.Minute, "better connection"},
		{"a node that stays down", 0, reboot, time.Minute, "gave up after 15m"},
	} {
		synctest.Test(t, func(t *testing.T) {
			down, back := time.Now().Add(c.first), time.Now()
			err := resend(t.Context(), "cp1", func() error {
				if time.Now().Before(back) {
					return status.Error(codes.Unavailable, "connection refused")
				}
				if time.Until(down) > c.upload {
					time.Sleep(c.upload)
					return nil
				}
				time.Sleep(time.Until(down))
				down, back = down.Add(c.interval), down.Add(reboot)
				return status.Error(codes.Unavailable, "connection reset")
			})
			if !strings.Contains(fmt.Sprint(err), c.says) {
				t.Errorf("%s: got %v, want %q", c.name, err, c.says)
			}
		})
	}
}
