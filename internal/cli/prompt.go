package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/siderolabs/gen/xslices"
	"golang.org/x/term"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cli/ui"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
)

// confirm asks a question such as "Reboot node a?". It returns nil only for a yes or --yes.
func (a *app) confirm(ctx context.Context, question string) error {
	return a.consent(ctx, question, "[y/N] ", func(answer string) bool {
		return strings.EqualFold(answer, "y") || strings.EqualFold(answer, "yes")
	})
}

// confirmName is confirm for what cannot be undone: the user must type name.
func (a *app) confirmName(ctx context.Context, question, name string) error {
	return a.consent(ctx, question, fmt.Sprintf("Type %q to confirm: ", name), func(answer string) bool {
		return answer == name
	})
}

func (a *app) consent(ctx context.Context, question, hint string, agrees func(string) bool) error {
	if a.yes {
		return nil
	}
	if !a.interactive {
		return problem.WithCode(api.ErrorNotConfirmed, problem.Usage("there is no terminal on which to ask: %s", question).Next("Pass --yes to go ahead."))
	}
	answer, err := a.ask(ctx, question+" "+hint, func() (string, error) { return readLine(a.in) })
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if err != nil || !agrees(strings.TrimSpace(answer)) {
		return problem.WithCode(api.ErrorNotConfirmed, errors.New("not confirmed"))
	}
	return nil
}

// password asks for a secret without showing it.
func (a *app) password(ctx context.Context, prompt string) (string, error) {
	in, ok := a.in.(*os.File)
	if !ok || !a.interactive {
		return "", problem.Usage("there is no terminal on which to ask for a password").
			Next("Put it in clouds.yaml, secure.yaml or OS_PASSWORD.")
	}
	fd := int(in.Fd())
	before, err := term.GetState(fd)
	if err != nil {
		return "", err
	}
	// Ctrl-C abandons the read, which would leave the echo off.
	defer func() { _ = term.Restore(fd, before) }()
	return a.ask(ctx, strings.TrimRight(prompt, ": ")+": ", func() (string, error) {
		secret, err := term.ReadPassword(fd)
		if err == nil {
			// Enter was not echoed either.
			fmt.Fprintln(a.terminal)
		}
		return string(secret), err
	})
}

// ask shows a prompt, with the progress view out of the way, and waits for read or for ctx.
func (a *app) ask(ctx context.Context, prompt string, read func() (string, error)) (_ string, err error) {
	defer a.view.Pause()()
	fmt.Fprint(a.terminal, ui.Printable(prompt))
	var text string
	done := make(chan error, 1)
	go func() {
		answer, err := read()
		text = answer
		done <- err
	}()
	select {
	case err = <-done:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		fmt.Fprintln(a.terminal)
		return "", err
	}
	return text, nil
}

// readLine reads byte by byte, so that it takes nothing from the next question.
func readLine(in io.Reader) (string, error) {
	var line []byte
	next := make([]byte, 1)
	for {
		if _, err := io.ReadFull(in, next); err != nil || next[0] == '\n' {
			return string(line), err
		}
		line = append(line, next[0])
	}
}

// approve asks only about what deletes, replaces, reboots or upgrades, changes who has access, or
// undoes another's change. --yes answers the question, and the list is still shown, for the log.
func (a *app) approve(ctx context.Context, plan *cluster.Plan) error {
	if !plan.Disruptive() {
		return nil
	}
	a.announce(func(w *page) {
		w.printf("These changes disrupt the cluster %s:\n", plan.Cluster)
		printChanges(w, xslices.Filter(plan.Changes, func(change cluster.Change) bool { return change.Disruptive }), true)
		printEachLoss(w, plan)
		for _, diff := range diffsOf(xslices.Filter(plan.Nodes, func(node cluster.NodeChange) bool { return node.Undoes })) {
			printDiff(w, "Machine config of "+problem.List(diff.nodes), diff.lines)
		}
	})
	return a.confirm(ctx, "Make them?")
}

// announce shows what a run is about to do, on stderr and in the form of its progress.
func (a *app) announce(write func(*page)) {
	var text page
	write(&text)
	if aligned := align(2, text.String()); a.output == outputJSON {
		a.report.Notice("%s", strings.TrimSpace(aligned))
	} else {
		fmt.Fprint(a.errOut, aligned)
	}
}

func printEachLoss(w *page, plan *cluster.Plan) {
	for _, loss := range plan.Losses {
		w.printf("  ! %s\n", loss)
	}
}
