package archive

import (
	"fmt"
	"slices"

	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// surplus returns the backups that may go now that latest is stored, the oldest first.
//
// The rules count periods that have a backup, and never measure an age, so a clock that jumps ahead or a long pause costs
// each rule one backup at most. Those that seem newer than latest show that a clock is or was wrong. They stay, and use up no rule.
func surplus(backups []Backup, latest Backup, keep spec.Keep) []Backup {
	if keep == (spec.Keep{}) {
		return nil // Settings without their defaults must not mean "keep nothing".
	}
	if listed := slices.IndexFunc(backups, func(b Backup) bool { return b.Name == latest.Name }); listed >= 0 {
		latest = backups[listed]
	}
	older := slices.DeleteFunc(slices.Clone(backups), func(b Backup) bool { return !b.sameCluster(latest) || b.Manual || !b.Time.Before(latest.Time) })
	slices.SortFunc(older, newestFirst)
	kept := map[string]bool{}
	for _, rule := range []struct {
		count  int
		period func(Backup) string
	}{
		{keep.Last, func(b Backup) string { return b.Name }},
		{keep.Hourly, func(b Backup) string { return b.Time.Format("2006-01-02 15") }},
		{keep.Daily, func(b Backup) string { return b.Time.Format("2006-01-02") }},
		{keep.Weekly, func(b Backup) string { return fmt.Sprint(b.Time.ISOWeek()) }},
		{keep.Monthly, func(b Backup) string { return b.Time.Format("2006-01") }},
	} {
		periods := map[string]bool{rule.period(latest): true}
		for _, b := range older {
			if len(periods) < rule.count && !periods[rule.period(b)] {
				periods[rule.period(b)] = true
				kept[b.Name] = true
			}
		}
	}
	slices.Reverse(older)
	return slices.DeleteFunc(older, func(b Backup) bool { return kept[b.Name] })
}
