package openstack

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/providers"
	"github.com/siderolabs/gen/xslices"
)

// newestCompute is the newest microversion of Nova whose replies we know. It
// brings volume types for boot volumes.
const newestCompute = 67

// versionTimeout is short so that a Nova which hangs does not hold up a run that never needs it.
const versionTimeout = 10 * time.Second

type apiVersion struct{ ID, Version string }

func getVersions(ctx context.Context, client *gophercloud.ServiceClient, address string) ([]apiVersion, error) {
	var reply struct {
		Version  apiVersion
		Versions []apiVersion
	}
	_, err := client.Get(context.WithValue(ctx, timeoutKey{}, versionTimeout), address, &reply, //nolint:bodyclose // gophercloud closes it.
		&gophercloud.RequestOpts{OkCodes: []int{http.StatusOK, http.StatusMultipleChoices}})
	return append(reply.Versions, reply.Version), err
}

// minorOf returns N for 2.N and v2.N, and 0 for anything else.
func minorOf(version string) int {
	text, ok := strings.CutPrefix(strings.TrimPrefix(version, "v"), "2.")
	minor, err := strconv.Atoi(text)
	if !ok || err != nil {
		return 0
	}
	return minor
}

func (s *Session) negotiateCompute(ctx context.Context) {
	root, listed, project := splitVersion(s.Compute.Endpoint)
	// Gateways hide one document or the other, and a catalog may still name /v2, which has no microversions.
	for i, address := range []string{root + "/v2.1/", root + "/"} {
		versions, err := getVersions(ctx, s.Compute, address)
		for _, version := range versions {
			s.computeMinor = max(s.computeMinor, min(minorOf(version.Version), newestCompute))
		}
		if s.computeMinor > 0 {
			s.Compute.Endpoint, s.Compute.Microversion = root+"/v2.1"+project+"/", fmt.Sprintf("2.%d", s.computeMinor)
			return
		}
		if status := Status(err); err != nil && (status == 0 || status >= http.StatusTooManyRequests || i > 0 && listed == "v2.1") {
			// Without a microversion Nova ignores tags, so going on would give wrong answers.
			// The status is left out, as callers would take a 404 for their own resource.
			failure := explain(Compute, http.MethodGet, nil, err)
			s.computeErr = &Error{
				Service: Compute, Message: "its version could not be read: " + failure.Message,
				Next: cmp.Or(failure.Next, "Run the command again, or tell the cloud's operator."),
			}
			s.Compute.HTTPClient.Transport.(*transport).broken = s.computeErr
			return
		}
	}
}

// ComputeAtLeast reports whether calls to Nova are made at microversion 2.minor or later.
func (s *Session) ComputeAtLeast(minor int) bool { return s.computeMinor >= minor }

// OctaviaAtLeast reports whether Octavia has version 2.minor of its API. Octavia
// is asked once, and a cloud without it has no version at all.
func (s *Session) OctaviaAtLeast(ctx context.Context, minor int) (bool, error) {
	if s.LoadBalancer == nil {
		return false, nil
	}
	s.octaviaLock.Lock()
	defer s.octaviaLock.Unlock()
	if s.octaviaMinor == nil {
		root, _, _ := splitVersion(s.LoadBalancer.Endpoint)
		versions, err := getVersions(ctx, s.LoadBalancer, root+"/")
		if err != nil {
			return false, err
		}
		newest := 0
		for _, version := range versions {
			newest = max(newest, minorOf(version.ID))
		}
		s.octaviaMinor = &newest
	}
	return *s.octaviaMinor >= minor, nil
}

// OctaviaProviders lists the providers that Octavia has enabled.
func (s *Session) OctaviaProviders(ctx context.Context) ([]string, error) {
	if err := s.Require(LoadBalancer); err != nil {
		return nil, err
	}
	found, err := List(ctx, providers.List(s.LoadBalancer, nil), providers.ExtractProviders)
	return xslices.Map(found, func(provider providers.Provider) string { return provider.Name }), err
}

// amphoraNames are the names under which clouds list Octavia's own provider, the best first.
func amphoraNames() []string { return []string{"amphora", "amphorav2", "octavia", "amphorav1"} }

// IsAmphora reports whether a provider is Octavia's own.
func IsAmphora(provider string) bool { return slices.Contains(amphoraNames(), provider) }

// PickProvider returns the provider that can do most, or "" if there is none.
func PickProvider(offered []string) string {
	for _, name := range slices.Concat(amphoraNames(), []string{"ovn"}, offered) {
		if slices.Contains(offered, name) {
			return name
		}
	}
	return ""
}
