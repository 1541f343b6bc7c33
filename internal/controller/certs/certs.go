// Package certs approves the serving certificates of kubelets, after a check of their names and addresses against Nova.
package certs

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/controller/managed"
)

const (
	// The pause before a pending request is checked again grows with its age, from shortestPause to longestPause.
	shortestPause, longestPause = 2 * time.Second, 5 * time.Minute
	// errorPause is the longest after a failed call.
	errorPause = 20 * time.Second
	// lagTimeout is how long Nova gets to list an address that Neutron, and so the CCM, already has.
	lagTimeout = 10 * time.Minute
	// oldestList bounds how long ago a server had the addresses that are approved for it.
	oldestList = 30 * time.Second
)

type approver struct {
	cluster *managed.Cluster
	decided *prometheus.CounterVec
}

// Register adds this part to a manager that has not started.
func Register(_ context.Context, mgr manager.Manager, cluster *managed.Cluster) error {
	a := &approver{cluster, prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "openstack_talos_kubelet_certificates_total", Help: "Requests for serving certificates that were approved or denied.",
	}, []string{"result"})}
	if err := metrics.Registry.Register(a.decided); err != nil {
		return err
	}
	return builder.ControllerManagedBy(mgr).Named("certs").For(&certificatesv1.CertificateSigningRequest{}).Complete(a)
}

// pending reports whether a request is a node's for a serving certificate, and has no answer yet.
func pending(request *certificatesv1.CertificateSigningRequest) bool {
	_, isNode := requester(request.Spec)
	answers := []certificatesv1.RequestConditionType{certificatesv1.CertificateApproved, certificatesv1.CertificateDenied, certificatesv1.CertificateFailed}
	return isNode && request.Spec.SignerName == certificatesv1.KubeletServingSignerName &&
		!slices.ContainsFunc(request.Status.Conditions, func(c certificatesv1.CertificateSigningRequestCondition) bool {
			return slices.Contains(answers, c.Type)
		})
}

func (a *approver) Reconcile(ctx context.Context, key reconcile.Request) (reconcile.Result, error) {
	request := &certificatesv1.CertificateSigningRequest{}
	if err := a.cluster.Cache.Get(ctx, key.NamespacedName, request); err != nil || !pending(request) {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	age := time.Since(request.CreationTimestamp.Time)
	pause := min(max(age/4, shortestPause), longestPause)
	found, why, err := a.check(ctx, request, min(pause, oldestList))
	if err == nil && found == mismatch && age > lagTimeout {
		found, why, err = a.check(ctx, request, 0)
	}
	switch {
	case err != nil:
		why, pause = "the servers cannot be read: "+problem.Cause(err), min(pause, errorPause)
	case found == valid:
		return reconcile.Result{}, a.answer(ctx, request, certificatesv1.CertificateApproved, "its names and addresses are those of its server")
	case found == invalid, found == mismatch && age > lagTimeout:
		return reconcile.Result{}, a.answer(ctx, request, certificatesv1.CertificateDenied, why)
	}
	a.cluster.Events.Event(request, corev1.EventTypeWarning, "NotApproved", why)
	a.cluster.Log.Info("a kubelet's certificate is not approved yet", "request", request.Name, "user", request.Spec.Username, "reason", why)
	return reconcile.Result{RequeueAfter: pause}, nil
}

// check goes by a list of servers that is at most maxAge old.
func (a *approver) check(ctx context.Context, request *certificatesv1.CertificateSigningRequest, maxAge time.Duration) (outcome, string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	fleet, err := a.cluster.Fleet(ctx)
	if err != nil {
		return unknown, "", err
	}
	servers, err := fleet.Servers(ctx, maxAge)
	if err != nil {
		return unknown, "", err
	}
	found, why := check(request.Spec, servers)
	return found, why, nil
}

func (a *approver) answer(
	ctx context.Context, request *certificatesv1.CertificateSigningRequest, answer certificatesv1.RequestConditionType, why string,
) error {
	request.Status.Conditions = append(request.Status.Conditions, certificatesv1.CertificateSigningRequestCondition{
		Type: answer, Status: corev1.ConditionTrue, Reason: "CheckedAgainstNova", Message: why,
	})
	_, err := a.cluster.Kube.CertificatesV1().CertificateSigningRequests().UpdateApproval(ctx, request.Name, request, metav1.UpdateOptions{})
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil // The change brings the request back here, if it is still open.
	} else if err != nil {
		return fmt.Errorf("answering the request: %w", err)
	}
	if answer == certificatesv1.CertificateDenied {
		a.cluster.Events.Event(request, corev1.EventTypeWarning, "Denied", why)
	}
	a.decided.WithLabelValues(string(answer)).Inc()
	a.cluster.Log.Info("answered a kubelet's request for a certificate", "request", request.Name, "user", request.Spec.Username, "answer", answer, "reason", why)
	return nil
}
