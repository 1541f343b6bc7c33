package api

import (
	"errors"
	"fmt"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// The names of the checks.
const (
	NodesCheck        = "nodes"
	LoadBalancerCheck = "load-balancer"
	VolumeCheck       = "volume"
)

// Outcome is how a check ended.
type Outcome string

// CheckNotRun means that nothing was shown either way. CheckNotApplicable means that
// the cloud or the cluster is meant to lack what the check is about.
const (
	CheckPassed        Outcome = "passed"
	CheckFailed        Outcome = "failed"
	CheckNotApplicable Outcome = "notApplicable"
	CheckNotRun        Outcome = "notRun"
)

// CheckResult is one check with its evidence. People script against its JSON form.
type CheckResult struct {
	Name         string                `json:"name"`
	Outcome      Outcome               `json:"outcome"`
	Summary      string                `json:"summary"`
	Findings     []Finding             `json:"findings,omitempty"`
	Nodes        []NodeEvidence        `json:"nodes,omitempty"`
	LoadBalancer *LoadBalancerEvidence `json:"loadBalancer,omitempty"`
	Volume       *VolumeEvidence       `json:"volume,omitempty"`
	Seconds      float64               `json:"seconds"`

	// Stopped is the error that kept the check from running, if one did.
	Stopped error `json:"-"`
}

// Err is nil if the check passed or does not apply. Otherwise it holds every
// finding, and wraps the error that stopped the check, if one did.
func (r CheckResult) Err() error {
	if r.Outcome == CheckPassed || r.Outcome == CheckNotApplicable {
		return nil
	}
	var all []error
	for _, finding := range MergeFindings(r.Findings) {
		if r.Stopped != nil && (finding.Code == CouldNotRun || finding.Code == Interrupted) {
			all = append(all, fmt.Errorf("the check could not run: %w", r.Stopped))
			continue
		}
		all = append(all, problem.New("%s: %s [%s]", finding.Subject, finding.Cause, finding.Code).Next("%s", finding.Next))
	}
	if len(all) == 0 {
		return fmt.Errorf("the %s check did not pass: %s", r.Name, r.Summary)
	}
	return errors.Join(all...)
}

// NodeEvidence is a Node beside the server that it runs on.
type NodeEvidence struct {
	Name       string `json:"name"`
	ProviderID string `json:"providerID"`
	// ServerID is the server found to be this Node, whatever ProviderID claims.
	ServerID     string `json:"serverID,omitempty"`
	ServerName   string `json:"serverName,omitempty"`
	ServerStatus string `json:"serverStatus,omitempty"`
	Address      string `json:"address,omitempty"`
	Zone         string `json:"zone,omitempty"`
	Ready        bool   `json:"ready"`
	// Code is what is wrong with this Node, if anything is.
	Code Code `json:"code,omitempty"`
}

// LoadBalancerEvidence is what the check made and saw.
type LoadBalancerEvidence struct {
	Namespace string `json:"namespace"`
	Address   string `json:"address,omitempty"`
	// ID and Provider are Octavia's.
	ID       string `json:"id,omitempty"`
	Provider string `json:"provider,omitempty"`
	NodePort int    `json:"nodePort,omitempty"`
	// Requests counts the right answers in a row, each of AnswerBytes and on a connection of its own.
	Requests    int `json:"requests"`
	AnswerBytes int `json:"answerBytes"`
	// Removed is set once the load balancer and its floating IP were seen to be gone.
	Removed bool `json:"removed"`
}

// VolumeEvidence is what the check made and saw.
type VolumeEvidence struct {
	Namespace    string `json:"namespace"`
	StorageClass string `json:"storageClass"`
	// ID, Type and Zone are Cinder's.
	ID   string `json:"id,omitempty"`
	Type string `json:"type,omitempty"`
	Zone string `json:"zone,omitempty"`
	// WrittenOn and ReadOn are the nodes of the two pods.
	WrittenOn string `json:"writtenOn,omitempty"`
	ReadOn    string `json:"readOn,omitempty"`
	// ReadBack is set once the second pod has returned this run's nonce.
	ReadBack bool `json:"readBack"`
	// Removed is set once the volume was seen to be gone from Cinder.
	Removed bool `json:"removed"`
}
