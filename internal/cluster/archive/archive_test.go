package archive

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/internal/store/bucket"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/simulated"
)

const day = 24 * time.Hour

// start is a Wednesday.
func start() time.Time { return time.Date(2021, 3, 10, 16, 17, 0, 0, time.UTC) }

func idOf(name string) string { return strings.Repeat(name[:1], 12) }

func clusterAt(name, region string) Archive {
	return Archive{Owner: owner.ID{Name: name, ClusterID: idOf(name)}, Site: SiteOf("project", region)}
}

func parsed(name string, modified time.Time) Backup {
	b, ok := Parse(bucket.Object{Name: name, Modified: modified})
	if !ok {
		panic(name + " is no backup")
	}
	return b
}

func (a Archive) takenAt(at time.Time) Backup { return parsed(a.ScheduledName(at), at) }

func namesOf(backups []Backup) []string {
	return xslices.Map(backups, func(b Backup) string { return b.Name })
}

func TestNames(t *testing.T) {
	demo, local := clusterAt("demo", "one"), start().In(time.FixedZone("", 3600))
	unknown := Archive{Owner: owner.ID{Name: "demo", ClusterID: UnknownID}}
	for want, c := range map[string]struct {
		from   Archive
		name   string
		manual bool
	}{
		"demo_dddddddddddd_20210310T161700.000Z_99f32e5b.snapshot.age":        {demo, demo.ScheduledName(local), false},
		"demo_dddddddddddd_20210310T161700.000Z_99f32e5b_manual.snapshot.age": {demo, demo.ManualName(local), true},
		"demo_unknown_20210310T161700.000Z_manual.snapshot.age":               {unknown, unknown.ManualName(local), true},
	} {
		// A copied object is stored long after it was taken.
		b := parsed(c.name, start().Add(100*day))
		if c.name != want || b.Owner != c.from.Owner || b.Site != c.from.Site || !b.Time.Equal(start()) || b.Manual != c.manual {
			t.Errorf("want %s, got %+v", want, b)
		}
		for _, other := range []string{"old/" + want, want + ".bak", want + "\n", strings.ToUpper(want), strings.Replace(want, "0310", "1310", 1)} {
			if _, ok := Parse(bucket.Object{Name: other}); ok {
				t.Errorf("%q is taken for a backup", other)
			}
		}
	}
	if ahead := parsed(demo.ScheduledName(start().Add(400*day)), start()); !ahead.Time.Equal(start()) {
		t.Errorf("a backup whose clock was ahead is of %s", ahead.Time)
	}
}

func TestWhatEachRuleKeeps(t *testing.T) {
	demo := clusterAt("demo", "one")
	var all []Backup
	for age := time.Duration(0); age < 60*day; age += 30 * time.Minute {
		all = append(all, demo.takenAt(start().Add(-age)))
	}
	for keep, want := range map[spec.Keep]string{
		{Last: 1}:           "03-10 16:17",
		{Last: 3}:           "03-10 16:17, 03-10 15:47, 03-10 15:17",
		{Hourly: 3}:         "03-10 16:17, 03-10 15:47, 03-10 14:47",
		{Daily: 2}:          "03-10 16:17, 03-09 23:47",
		{Weekly: 3}:         "03-10 16:17, 03-07 23:47, 02-28 23:47",
		{Monthly: 9}:        "03-10 16:17, 02-28 23:47, 01-31 23:47",
		{Last: 2, Daily: 2}: "03-10 16:17, 03-10 15:47, 03-09 23:47",
		{Last: -1}:          "03-10 16:17",
	} {
		gone := xslices.ToSet(namesOf(surplus(all, all[0], keep)))
		var kept []string
		for _, b := range all {
			if _, deleted := gone[b.Name]; !deleted {
				kept = append(kept, b.Time.Format("01-02 15:04"))
			}
		}
		if got := strings.Join(kept, ", "); got != want {
			t.Errorf("%+v keeps %s, want %s", keep, got, want)
		}
	}
	if gone := surplus(all, all[0], spec.Keep{}); len(gone) > 0 {
		t.Errorf("no rule at all deletes %d", len(gone))
	}
}

// A cluster takes backups with pauses, and with a clock that is now and then years off, among those of others.
func TestThinningIsSound(t *testing.T) {
	demo := clusterAt("demo", "one")
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		keep := spec.Keep{Last: 1 + random.IntN(4), Hourly: random.IntN(5), Daily: random.IntN(4), Weekly: random.IntN(3), Monthly: random.IntN(3)}
		now := start()
		var stored, sound []Backup
		for step := range 80 {
			now = now.Add([]time.Duration{time.Minute, time.Hour, time.Hour, day, 90 * day}[random.IntN(5)])
			foreign := []Backup{parsed(demo.ManualName(now), now), clusterAt("demo", "two").takenAt(now), clusterAt("else", "one").takenAt(now)}
			stored = append(stored, foreign[random.IntN(len(foreign))])
			drift := []time.Duration{0, 0, 0, 0, 0, 0, 9000 * day, -9000 * day}[random.IntN(8)]
			latest := parsed(demo.ScheduledName(now.Add(drift)), now)
			listed := append(slices.Clone(stored), latest)
			random.Shuffle(len(listed), func(i, j int) { listed[i], listed[j] = listed[j], listed[i] })
			if drift >= 0 {
				sound = append(sound, latest)
			}

			gone := surplus(listed, latest, keep)
			for _, b := range gone {
				if b.Manual || !b.sameCluster(latest) || b == latest || slices.Contains(sound[max(0, len(sound)-keep.Last):], b) {
					t.Fatalf("seed %d, step %d: %+v deletes %s", seed, step, keep, b.Name)
				}
			}
			stored = slices.DeleteFunc(listed, func(b Backup) bool { return slices.Contains(gone, b) })
			if again := surplus(stored, latest, keep); len(again) > 0 {
				t.Fatalf("seed %d, step %d: a second pass deletes %q", seed, step, namesOf(again))
			}
			own := xslices.Filter(stored, func(b Backup) bool { return !b.Manual && b.sameCluster(latest) })
			if drift >= 0 && len(own) > keep.Last+keep.Hourly+keep.Daily+keep.Weekly+keep.Monthly {
				t.Fatalf("seed %d, step %d: %+v keeps %d", seed, step, keep, len(own))
			}
		}
	}
}

func TestThinDeletesOnlyItsOwnFromAStore(t *testing.T) {
	cloud, demo := simulated.Start(t, "small-pages"), clusterAt("demo", "one")
	access := bucket.Access{Swift: func(context.Context) (*gophercloud.ServiceClient, error) { return cloud.Restricted.Swift() }}
	demo.Store = must.Get(bucket.Open(t.Context(), "swift://backups/all", access))(t)
	old, oldest := demo.ScheduledName(start().Add(-day)), demo.ScheduledName(start().Add(-2*day))
	stay := []string{old, "copies/" + oldest, oldest + ".bak", demo.ManualName(start().Add(-3 * day)),
		clusterAt("demo", "two").ScheduledName(start().Add(-3 * day))}
	for _, name := range append(stay, oldest) {
		must.Succeed(t, demo.Store.Put(t.Context(), name, strings.NewReader("a"), 1))
	}
	_, err := demo.Thin(t.Context(), spec.Keep{Last: 1}, stay[4])
	must.Fail(t, err, "none is deleted")

	// The list lags, and lacks the new one.
	deleted := must.Get(demo.Thin(t.Context(), spec.Keep{Last: 2}, demo.ScheduledName(start())))(t)
	left := xslices.Map(must.Get(demo.Store.List(t.Context()))(t), func(o bucket.Object) string { return o.Name })
	slices.Sort(stay)
	if !slices.Equal(namesOf(deleted), []string{oldest}) || !slices.Equal(left, stay) {
		t.Errorf("deleted %q, and left %q", namesOf(deleted), left)
	}
}

func TestWhoseBackupsARestoreTakes(t *testing.T) {
	demo, moved, drill := clusterAt("demo", "one"), clusterAt("demo", "two"), clusterAt("copy", "one")
	former := Archive{Owner: owner.ID{Name: "demo", ClusterID: "0123456789ab"}, Site: demo.Site}
	unknown := Archive{Owner: owner.ID{Name: "demo", ClusterID: UnknownID}}
	for name, c := range map[string]struct {
		// The backups' clusters, the newest first, and the places of the chosen among them.
		from             []Archive
		want             []int
		mayCopy          bool
		warning, refusal string
	}{
		"its own":                      {from: []Archive{former, drill, demo, moved, demo}, want: []int{2, 4}},
		"one taken with a talosconfig": {from: []Archive{unknown, demo}, want: []int{0, 1}},
		"after a move":                 {from: []Archive{drill, moved}, want: []int{1}},
		"a drill":                      {from: []Archive{former, drill, drill}, mayCopy: true, want: []int{1, 2}},
		"a second drill":               {from: []Archive{drill, demo}, mayCopy: true, want: []int{1}, warning: "of the cluster copy"},
		"none":                         {refusal: "there is no backup\n"},
		"other secrets":                {from: []Archive{former}, mayCopy: true, refusal: "demo_0123456789ab_"},
		"only a drill's":               {from: []Archive{drill}, refusal: "only of others with its secrets"},
		"two that could be copied":     {from: []Archive{drill, clusterAt("another", "one")}, mayCopy: true, refusal: "another_"},
		"a newer one elsewhere":        {from: []Archive{moved, demo}, refusal: "several projects or regions"},
		"two elsewhere":                {from: []Archive{moved, clusterAt("demo", "three")}, refusal: "several projects or regions"},
	} {
		t.Run(name, func(t *testing.T) {
			var all []Backup
			for i, from := range c.from {
				all = append(all, from.takenAt(start().AddDate(0, 0, -i)))
			}
			chosen, warnings, err := Seeker{Name: "demo", Site: demo.Site, IDOf: idOf, MayCopy: c.mayCopy}.Choose(all)
			if c.refusal != "" {
				must.Fail(t, err, c.refusal)
				return
			}
			want, warned := xslices.Map(c.want, func(i int) Backup { return all[i] }), strings.Join(warnings, "\n")
			if err != nil || !slices.Equal(chosen, want) || !strings.Contains(warned, c.warning) || c.warning == "" && warned != "" {
				t.Errorf("got %q, %q, %v", namesOf(chosen), warnings, err)
			}
		})
	}

	behind := parsed(demo.ScheduledName(time.Unix(0, 0)), start().Add(time.Hour))
	_, warnings, err := Seeker{Name: "demo", Site: demo.Site, IDOf: idOf}.Choose([]Backup{demo.takenAt(start()), behind})
	if err != nil || len(warnings) != 1 || !strings.Contains(warnings[0], behind.Name) {
		t.Errorf("of a backup whose clock was behind, it says %q, %v", warnings, err)
	}
}
