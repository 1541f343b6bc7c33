package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/base/buildinfo"
)

// send makes a call, written as "METHOD path JSON", and returns the IDs of what it made.
func send(ctx context.Context, service *gophercloud.ServiceClient, format string, args ...any) (ids []string, err error) {
	words := strings.SplitN(fmt.Sprintf(format, args...), " ", 3)
	var reply map[string]json.RawMessage
	opts := &gophercloud.RequestOpts{OkCodes: []int{200, 201, 202, 204}}
	if len(words) == 3 {
		opts.JSONBody, opts.JSONResponse = json.RawMessage(words[2]), &reply
	}
	if _, err := service.Request(ctx, words[0], service.ServiceURL(words[1]), opts); err != nil { //nolint:bodyclose // gophercloud closes it
		return nil, err
	}
	for _, made := range reply {
		var many []cloudview.Ref
		if json.Unmarshal(made, &many) != nil {
			_ = json.Unmarshal(fmt.Appendf(nil, "[%s]", made), &many) // Glance's replies have no wrapper, and give no IDs here.
		}
		for _, one := range many {
			ids = append(ids, one.ID)
		}
	}
	return ids, nil
}

// storedImage is what Glance has of an image that the plugin uploaded.
type storedImage struct {
	ID, Name  string
	Version   string `json:"os_version"`
	Hash      string `json:"os_hash_value"`
	Schematic string `json:"openstack-talos.schematic"`
}

func ownImages(ctx context.Context, user *cloudview.Client) ([]storedImage, error) {
	return cloudview.List[storedImage](ctx, user.Image, "images?owner="+user.ProjectID, "images")
}

// upload puts the image of the desk's cluster into a project that has none.
func (d *desk) upload(ctx context.Context, user *cloudview.Client, into *samples) (storedImage, error) {
	if err := d.measure(ctx, into, talosctlPlugin, "image", "upload"); err != nil {
		return storedImage{}, err
	}
	found, err := ownImages(ctx, user)
	if err != nil {
		return storedImage{}, err
	} else if len(found) != 1 {
		return storedImage{}, fmt.Errorf("the project has %d images after one upload", len(found))
	}
	return found[0], nil
}

// simulated is a lab on the simulator, with no quotas, and a desk at it.
type simulated struct {
	*lab.Lab
	*desk
	user *cloudview.Client
}

func (b *bench) simulate(ctx context.Context, opts lab.Options, workers int) (_ *simulated, err error) {
	s := &simulated{}
	if s.Lab, err = lab.Start(ctx, opts); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	if s.user, err = cloudview.Connect(ctx, s.CloudsFile, "lab"); err != nil {
		return nil, err
	}
	s.Simulator.LiftQuotas()
	s.desk, err = b.desk(s.Env(), workers, s.traffic)
	return s, err
}

// traffic counts only the plugins' calls.
func (s *simulated) traffic() traffic {
	defer s.Simulator.ResetCalls()
	product, _, _ := strings.Cut(buildinfo.UserAgent(), "/")
	seen := traffic{inFlight: s.Simulator.MostInFlight()}
	for _, call := range s.Simulator.Calls() {
		if !strings.HasPrefix(call.UserAgent, product+"/") {
			continue
		}
		seen.calls++
		// A server that has left the list is read once more, to see its 404.
		if call.Service == simulator.Nova && call.Method == http.MethodGet && strings.Contains(call.Path, "/servers/") && call.Status == http.StatusOK {
			seen.pollReads++
			if strings.HasSuffix(call.Path, "/detail") && !strings.Contains(call.Query, "marker=") {
				seen.polls++
			}
		}
	}
	return seen
}
