package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/review"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// planFile is the value of --out and --plan.
type planFile string

func (f *planFile) String() string { return string(*f) }
func (f *planFile) Type() string   { return "file" }

// Set refuses the empty text of a variable that a job has not set, with which `up` would apply what nobody has seen.
func (f *planFile) Set(path string) error {
	if path == "" {
		return errors.New("name a file")
	}
	*f = planFile(path)
	return nil
}

// makePlan saves the plan too, if it is given a file and nothing stands in the way of `up`.
func makePlan(ctx context.Context, c *ops.Cluster, opts api.UpOptions, out planFile) (*api.Plan, error) {
	if out == "" {
		return c.Plan(ctx, opts)
	}
	if err := review.CheckWrite(string(out)); err != nil {
		return nil, err
	}
	plan, saved, err := c.SavePlan(ctx, opts)
	if err != nil {
		return plan, err
	}
	return plan, review.Write(string(out), saved)
}

func (o *upOptions) addPlanFlags(cmd *cobra.Command) {
	cmd.Flags().Var(&o.planFile, "plan", "make the changes that \"plan --out\" saved in this file and no others, without asking")
	cmd.Flags().BoolVar(&o.AllowUnchecked, "allow-unchecked", false, "with --plan, also change the parts that the plan could not compare")
}

func (o *upOptions) readPlan() (err error) {
	switch {
	case o.planFile != "":
		o.Plan, err = review.Read(string(o.planFile))
	case o.AllowUnchecked:
		err = problem.Usage("--allow-unchecked is for a saved plan").Next("Name one with --plan, or leave the flag out.")
	}
	return err
}

// planFormat is plan's -o, which also takes markdown.
type planFormat struct{ *outputFormat }

const outputMarkdown outputFormat = "markdown"

func (f planFormat) Set(value string) error {
	if outputFormat(value) == outputMarkdown {
		*f.outputFormat = outputMarkdown
	} else if f.outputFormat.Set(value) != nil {
		return errors.New("choose json, yaml, wide or markdown. To save the plan, use --out FILE")
	}
	return nil
}
