package kube

import (
	"context"
	"os"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// startIdle stands in for a container that does nothing until it is stopped.
func startIdle(ctx context.Context, log string) (*instance, error) {
	return &instance{wait: func() int {
		<-ctx.Done()
		return 0
	}}, os.WriteFile(log, nil, 0o600)
}

// startSleep stands in for the images alpine and busybox, of whose programs the lab knows one.
func (c *container) startSleep(ctx context.Context, log string) (*instance, error) {
	length, ok := sleepOf(append(c.Command[:len(c.Command):len(c.Command)], c.Args...))
	if !ok {
		return &instance{wait: func() int { return 127 }}, os.WriteFile(log, []byte("in the lab, this image has only the command sleep SECONDS\n"), 0o600)
	}
	return &instance{wait: func() int {
		if sleep(ctx, length) {
			return 0
		}
		return 137 // as process 1 it ignores SIGTERM
	}}, os.WriteFile(log, nil, 0o600)
}

// sleepOf reads the command `sleep SECONDS`, also behind `sh -c`.
func sleepOf(command []string) (time.Duration, bool) {
	if len(command) == 3 && strings.HasSuffix(command[0], "sh") && command[1] == "-c" {
		command = strings.Fields(command[2])
	}
	if len(command) != 2 || command[0] != "sleep" {
		return 0, false
	}
	seconds, err := strconv.Atoi(command[1])
	return time.Duration(seconds) * time.Second, err == nil
}

// preStop returns how long a container's hook takes. Hooks that do not sleep end at once.
func preStop(c corev1.Container) (length time.Duration) {
	switch hooks := c.Lifecycle; {
	case hooks == nil || hooks.PreStop == nil:
	case hooks.PreStop.Sleep != nil:
		length = time.Duration(hooks.PreStop.Sleep.Seconds) * time.Second
	case hooks.PreStop.Exec != nil:
		length, _ = sleepOf(hooks.PreStop.Exec.Command)
	}
	return length
}
