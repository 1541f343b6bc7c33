package main

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/catalog"
)

// startsPerRound is high because a start is short, and so is noisy.
const startsPerRound = 7

func (b *bench) startUp(ctx context.Context) error {
	d, err := b.desk([]string{"PATH=" + filepath.Join(b.root, ".tools", "bin") + string(os.PathListSeparator) + os.Getenv("PATH")}, 3, nil)
	if err != nil {
		return err
	}
	// Without a version, patch asks talosctl for its own.
	if err := d.needs("talosctl"); err != nil {
		return err
	}
	commands := [][]string{
		{"kubectl", "version", "--client"}, {kubectlPlugin, "--help"}, {kubectlPlugin, "validate"},
		{talosctlPlugin, "patch", "--talos-version", catalog.DefaultTalos}, {talosctlPlugin, "patch"},
	}
	runs := make([]samples, len(commands))
	var contenders []func() error
	for i, command := range commands {
		contenders = append(contenders, func() error { return d.measure(ctx, &runs[i], command[0], command[1:]...) })
	}
	if err := alternate(b.rounds*startsPerRound, contenders...); err != nil {
		return err
	}
	b.about("Start-up / `kubectl version --client`")
	for i := 1; i < len(commands); i++ {
		b.ratio("`"+strings.Join(commands[i][1:], " ")+"`", median(runs[i], wall), median(runs[0], wall), 1)
	}
	return nil
}
