package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"charm.land/huh/v2"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cli/scaffold"
	"github.com/openstack-talos/openstack-talos/internal/cli/ui"
)

// runForm shows each group of questions as a page of its own.
func (a *app) runForm(ctx context.Context, pages ...*huh.Group) error {
	defer a.view.Pause()()
	in := a.in
	if file, ok := in.(*os.File); ok {
		keys := &formInput{File: file}
		defer keys.ended.Store(true)
		in = keys
	}
	form := huh.NewForm(pages...).WithInput(in).WithOutput(a.terminal).WithTheme(huh.ThemeFunc(huh.ThemeBase16))
	err := form.RunWithContext(ctx)
	if errors.Is(err, huh.ErrUserAborted) {
		// The form reads Ctrl-C as a key. Raising it ends the command as any other Ctrl-C does.
		if interruptSelf() == nil {
			<-ctx.Done()
		}
	}
	return cmp.Or(ctx.Err(), err)
}

func interruptSelf() error {
	self, err := os.FindProcess(os.Getpid())
	if err != nil {
		return err
	}
	return self.Signal(os.Interrupt)
}

// formInput is the terminal for as long as one form runs. The library's reader can
// outlive its form, and would take a key from the next form or from a password.
type formInput struct {
	*os.File
	ended atomic.Bool
}

func (in *formInput) Read(p []byte) (int, error) {
	if in.ended.Load() {
		return 0, io.EOF
	}
	return in.File.Read(p)
}

// choice is a list to pick from. A long one scrolls, and "/" filters it.
func choice[T comparable](title string, value *T, options []huh.Option[T]) *huh.Select[T] {
	const longest = 10
	field := huh.NewSelect[T]().Title(title).Value(value).Options(options...)
	if len(options) > longest {
		field = field.Height(longest + 2)
	}
	return field
}

func option[T comparable](label string, value T) huh.Option[T] {
	return huh.NewOption(strings.ReplaceAll(ui.Printable(label), "\n", " "), value)
}

func plainOptions(values []string) []huh.Option[string] {
	return xslices.Map(values, func(value string) huh.Option[string] { return option(value, value) })
}

func resourceOptions(resources []scaffold.Resource) []huh.Option[string] {
	return xslices.Map(resources, func(r scaffold.Resource) huh.Option[string] { return option(r.String(), r.Ref) })
}

// askOne returns the index of the name that the user picks.
func (a *app) askOne(ctx context.Context, title string, names []string, chosen int) (int, error) {
	var options []huh.Option[int]
	for i, name := range names {
		options = append(options, option(name, i))
	}
	err := a.runForm(ctx, huh.NewGroup(choice(title, &chosen, options)))
	return chosen, err
}

// valid checks an answer by the rules of the file, and shows the cause in one line.
func valid(opts scaffold.Options, answer func(*scaffold.Options, string)) func(string) error {
	return func(text string) error {
		trial := opts
		answer(&trial, text)
		if err := trial.Check(); err != nil {
			return errors.New(problem.OneLine(problem.Split(err)[0]))
		}
		return nil
	}
}

// askOptions asks for all that depends on the cloud, starting from the answers in opts.
func (a *app) askOptions(ctx context.Context, inventory *scaffold.Inventory, opts *scaffold.Options) error {
	// The form writes to opts at each key, so answers are tried against a copy that is known to be valid.
	checked := *opts
	first := []huh.Field{huh.NewInput().Title("Cluster name").Description("It starts the name of every node and cloud resource.").
		Value(&opts.Name).Validate(valid(checked, func(opts *scaffold.Options, text string) { opts.Name = text }))}
	switch {
	case inventory.Routable() && opts.Network == "":
		first = append(first, choice("External network, for the router and floating IPs", &opts.External, resourceOptions(inventory.External)))
	case len(inventory.Networks) > 0:
		first = append(first, choice("Network that the nodes join", &opts.Network, resourceOptions(inventory.Networks)))
	}

	counts := []huh.Option[int]{
		huh.NewOption("1, which has no spare", 1),
		huh.NewOption("3, of which one may fail", 3),
		huh.NewOption("5, of which two may fail", 5),
	}
	if opts.ControlPlanes == 7 {
		counts = append(counts, huh.NewOption("7, of which three may fail", 7))
	}
	controlPlanes := append([]huh.Field{choice("Control planes", &opts.ControlPlanes, counts)},
		flavorField("Control plane flavor", &opts.ControlPlaneFlavor, inventory, scaffold.ControlPlane())...)

	workerCount, disk, allow := strconv.Itoa(opts.Workers), "", strings.Join(opts.Allow, ", ")
	workers := append([]huh.Field{huh.NewInput().Title("Workers").Description("With 0, the control planes run the workloads.").
		Value(&workerCount).Validate(valid(checked, func(opts *scaffold.Options, text string) { opts.Workers = number(text) }))},
		flavorField("Worker flavor", &opts.WorkerFlavor, inventory, scaffold.Worker())...)

	var last []huh.Field
	if len(inventory.Zones) > 1 {
		last = append(last, huh.NewMultiSelect[string]().Title("Zones to spread the nodes over").Description("With none, Nova chooses.").
			Value(&opts.Zones).Options(plainOptions(inventory.Zones)...).Height(min(len(inventory.Zones), 6)+2))
	}
	if opts.Disk > 0 {
		disk = strconv.Itoa(opts.Disk)
	}
	if inventory.Volumes {
		last = append(last, huh.NewInput().Title("Boot volume in GiB").Description("Leave it empty to use the flavor's disk where it has one.").
			Value(&disk).Validate(valid(checked, func(opts *scaffold.Options, text string) { opts.Disk = number(text) })))
	}
	last = append(last, huh.NewInput().Title("Who may reach the Kubernetes and Talos APIs").
		Description("Ranges such as 203.0.113.0/24, with this machine's among them. Empty means anyone.").
		Value(&allow).Validate(valid(checked, func(opts *scaffold.Options, text string) { opts.Allow = []string{text} })))

	err := a.runForm(ctx, huh.NewGroup(first...), huh.NewGroup(controlPlanes...), huh.NewGroup(workers...), huh.NewGroup(last...))
	opts.Workers, opts.Disk, opts.Allow = number(workerCount), number(disk), []string{allow}
	return err
}

// number reads nothing as 0, and what is no number as -1, which no check accepts.
func number(text string) int {
	n, err := strconv.Atoi(cmp.Or(strings.TrimSpace(text), "0"))
	if err != nil {
		return -1
	}
	return n
}

// flavorField returns no field if no flavor fits.
func flavorField(title string, value *string, inventory *scaffold.Inventory, role scaffold.Role) []huh.Field {
	fitting := inventory.Fitting(role)
	if len(fitting) == 0 {
		return nil
	}
	recommended, _, _ := inventory.Recommend(role)
	*value = cmp.Or(*value, recommended.Ref)
	width := len(slices.MaxFunc(fitting, func(a, b scaffold.Flavor) int { return len(a.String()) - len(b.String()) }).String())
	var options []huh.Option[string]
	for _, flavor := range fitting {
		label := fmt.Sprintf("%-*s  %s", width, flavor, flavor.Size())
		if flavor.Special != "" {
			label += ", " + flavor.Special
		} else if flavor == recommended {
			label += " (recommended)"
		}
		options = append(options, option(label, flavor.Ref))
	}
	return []huh.Field{choice(title, value, options)}
}

// askConfig goes through the form until the user accepts the file.
func (a *app) askConfig(ctx context.Context, inventory *scaffold.Inventory, opts scaffold.Options) (*scaffold.Config, error) {
	if err := inventory.Resolve(&opts); err != nil {
		return nil, err
	}
	const write, change, cancel = "Write it", "Change the answers", "Cancel"
	for {
		if err := a.askOptions(ctx, inventory, &opts); err != nil {
			return nil, err
		}
		config, err := inventory.Choose(opts)
		if err != nil {
			return nil, err
		}
		fmt.Fprintf(a.errOut, "%s\n", config.Text())
		answer := write
		err = a.runForm(ctx, huh.NewGroup(choice("This is "+ui.Printable(a.filename), &answer, plainOptions([]string{write, change, cancel}))))
		switch {
		case err != nil:
			return nil, err
		case answer == write:
			return config, nil
		case answer == cancel:
			return nil, errors.New("cancelled; nothing was written")
		}
	}
}
