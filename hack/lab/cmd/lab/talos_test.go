package main

import (
	"bufio"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/openstack-talos/openstack-talos/test/tier"
)

func TestRealTalosDoesNotOutliveAKilledLab(t *testing.T) {
	tier.Talos(t)
	cmd := inLab(t, `
		lab handmade site demo >/dev/null
		echo nonsense >config
		lab handmade server demo cp config >/dev/null
		timeout 600 sh -c 'until grep -qs "booting Talos" lab-logs*/cp.console.log; do sleep 1; done'
		echo $(cat /proc/$PPID/task/*/children)
		sleep 3600`)
	cmd.Args[slices.Index(cmd.Args, "--no-kubernetes")] = "--nodes=talos"
	cmd.Stderr = os.Stderr
	pipe, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	line, err := bufio.NewReader(pipe).ReadString('\n')
	if err != nil {
		t.Fatal(err)
	}
	// The namespaces have no names and the taps are not persistent, so they end with these processes.
	running := func() (commands string) {
		for pid := range strings.FieldsSeq(line) {
			command, _ := os.ReadFile(fmt.Sprintf("/proc/%s/cmdline", pid)) // empty once it has ended
			commands += string(command)
		}
		return commands
	}
	if commands := running(); !strings.Contains(commands, "qemu-system") || !strings.Contains(commands, "dnsmasq") {
		t.Errorf("the lab runs no QEMU or no dnsmasq: %q", commands)
	}
	if err := cmd.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	_ = cmd.Wait() // it was killed
	for deadline := time.Now().Add(time.Minute); running() != ""; time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still running: %q", running())
		}
	}
}
