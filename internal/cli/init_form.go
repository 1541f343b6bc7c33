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

func plainOptions(values []string) (options []huh.Option[string]) {
	for _, value := range values {
		options = append(options, option(value, value))
	}
	return options
}

func resourceOptions(resources []scaffold.Resource) (options []huh.Option[string]) {
	for _, resource := range resources {
		options = append(options, option(resource.String(), resource.Ref))
	}
	return options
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
func valid(w scaffold.Options, answer func(*scaffold.Options, string)) func(string) error {
	return func(text string) error {
		trial := w
		answer(&trial, text)
		if err := trial.Check(); err != nil {
			return errors.New(problem.OneLine(problem.Split(err)[0]))
		}
		return nil
	}
}

// askOptions asks for all that depends on the cloud, starting from the answers in w.
func (a *app) askOptions(ctx context.Context, inventory *scaffold.Inventory, w *scaffold.Options) error {
	// The form writes to w at each key, so answers are tried against a copy that is known to be valid.
	checked := *w
	first := []huh.Field{huh.NewInput().Title("Cluster name").Description("It starts the name of every node and cloud resource.").
		Value(&w.Name).Validate(valid(checked, func(w *scaffold.Options, text string) { w.Name = text }))}
	switch {
	case inventory.Routable() && w.Network == "":
		first = append(first, choice("External network, for the router and floating IPs", &w.External, resourceOptions(inventory.External)))
	case len(inventory.Networks) > 0:
		first = append(first, choice("Network that the nodes join", &w.Network, resourceOptions(inventory.Networks)))
	}

	counts := []huh.Option[int]{
		huh.NewOption("1, which has no spare", 1),
		huh.NewOption("3, of which one may fail", 3),
		huh.NewOption("5, of which two may fail", 5),
	}
	if w.ControlPlanes == 7 {
		counts = append(counts, huh.NewOption("7, of which three may fail", 7))
	}
	controlPlanes := append([]huh.Field{choice("Control planes", &w.ControlPlanes, counts)},
		flavorField("Control plane flavor", &w.ControlPlaneFlavor, inventory, scaffold.ControlPlane())...)

	workerCount, disk, allow := strconv.Itoa(w.Workers), "", strings.Join(w.Allow, ", ")
	workers := append([]huh.Field{huh.NewInput().Title("Workers").Description("With 0, the control planes run the workloads.").
		Value(&workerCount).Validate(valid(checked, func(w *scaffold.Options, text string) { w.Workers = number(text) }))},
		flavorField("Worker flavor", &w.WorkerFlavor, inventory, scaffold.Worker())...)

	var last []huh.Field
	if len(inventory.Zones) > 1 {
		last = append(last, huh.NewMultiSelect[string]().Title("Zones to spread the nodes over").Description("With none, Nova chooses.").
			Value(&w.Zones).Options(plainOptions(inventory.Zones)...).Height(min(len(inventory.Zones), 6)+2))
	}
	if w.Disk > 0 {
		disk = strconv.Itoa(w.Disk)
	}
	if inventory.Volumes {
		last = append(last, huh.NewInput().Title("Boot volume in GiB").Description("Leave it empty to use the flavor's disk where it has one.").
			Value(&disk).Validate(valid(checked, func(w *scaffold.Options, text string) { w.Disk = number(text) })))
	}
	last = append(last, huh.NewInput().Title("Who may reach the Kubernetes and Talos APIs").
		Description("Ranges such as 203.0.113.0/24, with this machine's among them. Empty means anyone.").
		Value(&allow).Validate(valid(checked, func(w *scaffold.Options, text string) { w.Allow = []string{text} })))

	err := a.runForm(ctx, huh.NewGroup(first...), huh.NewGroup(controlPlanes...), huh.NewGroup(workers...), huh.NewGroup(last...))
	w.Workers, w.Disk, w.Allow = number(workerCount), number(disk), []string{allow}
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

// The ways in which a review ends.
const (
	reviewWrite  = "Write it"
	reviewChange = "Change the answers"
	reviewCancel = "Cancel"
)

func (a *app) askReview(ctx context.Context, text []byte) (string, error) {
	fmt.Fprintf(a.errOut, "%s\n", text)
	answer := reviewWrite
	err := a.runForm(ctx, huh.NewGroup(choice("This is "+ui.Printable(a.filename), &answer, plainOptions([]string{reviewWrite, reviewChange, reviewCancel}))))
	return answer, err
}
