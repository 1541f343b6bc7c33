package realtalos

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
)

// A machine gets its flavor's memory up to mostMemory, in MiB, and a disk of one size.
const (
	mostMemory = 3072
	diskSize   = "20G"
)

// machine is one server's QEMU. Its disk lasts as long as the server, and stop pulls the plug.
type machine struct {
	task
	server      cloudview.Server
	images      *images
	slot        func(portID string) int
	logf        func(string, ...any)
	memory      int
	dir         string
	console     string
	consoleSize int64
}

func newMachine(opts Options, images *images, server cloudview.Server) *machine {
	return &machine{
		server: server, images: images, slot: opts.Slot, logf: opts.Logf, memory: min(server.Hardware.RAM, mostMemory), dir: filepath.Join(opts.Dir, server.ID),
		console: filepath.Join(opts.LogDir, strings.ReplaceAll(server.Name, "/", "_")+".console.log"),
	}
}

func (m *machine) discard() { _ = os.RemoveAll(m.dir) }

// run boots the machine, and returns once it is off.
func (m *machine) run(ctx context.Context, snapshot *cloudview.Snapshot, segments map[string]*segment) error {
	if _, err := os.Stat(m.dir); err == nil {
		return m.boot(ctx, snapshot, segments)
	}
	image, err := m.images.disk(ctx, m.server.Hardware)
	if err != nil {
		return err
	}
	if err := writeConfigDrive(ctx, m.dir, m.server, snapshot); err != nil {
		return err
	}
	if err := run(exec.CommandContext(ctx, m.images.qemu("qemu-img"), "create", "-f", "qcow2",
		"-F", "raw", "-b", image.file, filepath.Join(m.dir, "disk.qcow2"), diskSize)); err != nil {
		return err
	}
	if image.shortcut != nil {
		// QEMU would take the shortcut again after a reset, so it is told to end there.
		err := m.boot(ctx, snapshot, segments, append(image.shortcut, "-no-reboot")...)
		if end, _ := m.consoleEnd(); err != nil || strings.Contains(end, "reboot: Power down") {
			return err
		}
	}
	return m.boot(ctx, snapshot, segments)
}

// boot runs QEMU until it ends, and resets a machine whose boot has stalled.
func (m *machine) boot(ctx context.Context, snapshot *cloudview.Snapshot, segments map[string]*segment, more ...string) error {
	for {
		attempt, stop := context.WithCancelCause(ctx)
		go m.watchForStall(attempt, stop)
		err := m.emulate(attempt, snapshot, segments, more...)
		stop(nil)
		if !errors.Is(context.Cause(attempt), errStalled) {
			return err
		}
		m.logf("%s is reset: %v", m.server.Name, errStalled)
	}
}

func (m *machine) emulate(ctx context.Context, snapshot *cloudview.Snapshot, segments map[string]*segment, more ...string) error {
	// QEMU has an empty network namespace, and only the taps that it is handed.
	qemu := exec.CommandContext(ctx, "unshare", slices.Concat([]string{"--net", m.images.qemu("qemu-system-x86_64")}, m.arguments(), more)...)
	qemu.Dir = m.dir
	ports := snapshot.PortsOf(m.server.ID)
	slices.SortFunc(ports, func(a, b *cloudview.Port) int { return m.slot(a.ID) - m.slot(b.ID) })
	for i, port := range ports {
		tap, err := segments[port.NetworkID].plug(port)
		if err != nil {
			return err
		}
		defer tap.Close()
		qemu.ExtraFiles = append(qemu.ExtraFiles, tap)
		qemu.Args = append(qemu.Args, "-netdev", fmt.Sprintf("tap,id=net%d,fd=%d", i, 3+i),
			"-device", fmt.Sprintf("virtio-net-pci,netdev=net%d,mac=%s,romfile=", i, port.MAC))
	}
	return run(qemu)
}

func (m *machine) arguments() []string {
	// A fifth level of page tables and these guards of memory would cost the emulator time.
	processor := []string{"-accel", "tcg,thread=multi", "-cpu", "max,-la57,-smap,-pku"}
	if hasKVM() {
		processor = []string{"-accel", "kvm", "-cpu", "host"}
	}
	return append(processor,
		"-nodefaults", "-display", "none", "-sandbox", "on", "-machine", "q35", "-uuid", m.server.ID,
		"-smp", strconv.Itoa(min(m.server.Hardware.VCPUs, runtime.NumCPU())), "-m", strconv.Itoa(m.memory),
		"-chardev", "file,id=console,append=on,path="+strings.ReplaceAll(m.console, ",", ",,"), "-serial", "chardev:console",
		"-drive", "file=disk.qcow2,if=virtio,format=qcow2,cache=unsafe",
		"-drive", "file=config.iso,if=virtio,format=raw,readonly=on",
		"-device", "virtio-rng-pci",
	)
}

// consoleEnd returns as much of the console as Nova would, and the length of it all.
func (m *machine) consoleEnd() (text string, size int64) {
	const most = 100 << 10
	file, err := os.Open(m.console)
	if err != nil {
		return "", 0
	}
	defer file.Close()
	size, _ = file.Seek(0, io.SeekEnd) // a console that cannot be read is empty
	end, _ := io.ReadAll(io.NewSectionReader(file, max(size-most, 0), most))
	return string(end), size
}
