package cli

import "github.com/openstack-talos/openstack-talos/internal/base/progress"

// timings is nil without --timings.
func (a *app) timings() *progress.Timings {
	if !a.timed {
		return nil
	}
	return a.stopwatch.Timings()
}

// printTimings shows, of a large group, only the steps on the critical path, unless wide.
func printTimings(w *page, timings *progress.Timings) {
	if timings == nil {
		return
	}
	const largestGroup = 6
	sizes := map[string]int{}
	for _, step := range timings.Steps {
		sizes[step.Group]++
	}
	var hidden int
	var onPath float64
	w.println("STEP\tSTART\tTOOK\tCRITICAL PATH")
	for _, step := range timings.Steps {
		star := ""
		if step.Critical {
			star = "*"
			onPath += step.Seconds
		} else if !w.wide && step.Group != "" && sizes[step.Group] > largestGroup {
			hidden++
			continue
		}
		w.printf("%s\t%.1fs\t%.1fs\t%s\n", step.Step, step.Start, step.Seconds, star)
	}
	if hidden > 0 {
		w.printf("With -o wide, %d more are shown.\n", hidden)
	}
	w.printf("The run took %.1fs: %.1fs on the critical path, and %.1fs around it for the lease, questions and reading the cloud.\n\n",
		timings.Seconds, onPath, max(timings.Seconds-onPath, 0))
}
