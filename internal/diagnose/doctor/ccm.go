package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"gopkg.in/gcfg.v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/health"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// ccmLogin is the part of a cloud.conf that says who the CCM is.
type ccmLogin struct {
	Global struct {
		AuthURL  string `gcfg:"auth-url"`
		ID       string `gcfg:"application-credential-id"`
		Secret   string `gcfg:"application-credential-secret"`
		Password string
		Token    string
	}
}

var (
	loginFailure = regexp.MustCompile(`Unable to re-authenticate|Authentication failed|/auth/tokens\], but got 40[14]`)
	errorLine    = regexp.MustCompile(`^[EF]\d{4} `)
)

// probeCCM applies the health rule to the CCM, and looks for the cause in its credential and its log.
func (e *collector) probeCCM(ctx context.Context) {
	state, err := ccm.Status(ctx, e.kube)
	if err != nil {
		e.note(err, areaCCM, areaCredential)
		e.CCM.Err = err
		return
	}
	login, unread := &ccmLogin{}, errors.New("no pod of a CCM mounts a cloud.conf that may be read")
	var log []string
	if len(state.Pods) > 0 {
		if found := e.readLogin(ctx, state.Pods[0]); found != nil {
			login, unread = found, nil
		}
	}
	for _, pod := range state.Pods {
		log = append(log, e.readLog(ctx, "ccm", pod.Namespace, pod.Name)...)
	}
	refusal, untried := e.tryLogin(ctx, login)
	e.note(cmp.Or(unread, untried), areaCredential)

	observed := ccm.Facts(state)
	observed.Leading = cluster.Probe(cluster.CCMLeads(ctx, e.kube, 0))
	e.CCM = cluster.Probe(observed, nil)
	e.note(observed.Leading.Err, areaCCM)
	if fault := health.CCM(observed); fault != nil && observed.Leading.Err == nil {
		e.ccm = &Finding{Finding: *fault}
	}
	// The log may tell of a credential that has since been replaced, so Keystone's own answer comes first.
	if line := refusedLogin(log); untried != nil && line != "" {
		refusal = "log: " + line
	}
	if refusal != "" {
		e.CredentialRefused = true
		command := "ccm install --new-credential"
		if e.Spec != nil {
			command = "up"
		}
		e.ccm = finding(api.CredentialRevoked, cluster.PartCCM, "Keystone refuses its credential, which is revoked, expired or wrong",
			"With a login that works, run `kubectl openstack-talos "+command+"`. "+
				"If the CCM was installed another way, replace the credential in its cloud.conf and restart it.", refusal)
	} else if line := last(log, errorLine); e.ccm != nil && line != "" {
		e.ccm.Evidence = []string{"log: " + line}
	}
}

// refusedLogin returns the last line that tells of one. A 401 that follows a good login is an access rule's.
func refusedLogin(log []string) string {
	return last(slices.DeleteFunc(slices.Clone(log), func(line string) bool { return strings.Contains(line, "Successfully re-authenticated") }), loginFailure)
}

func last(lines []string, pattern *regexp.Regexp) string {
	for _, line := range slices.Backward(lines) {
		if pattern.MatchString(line) {
			return line
		}
	}
	return ""
}

// readLogin returns the login in the Secrets that a pod mounts, or nil. It notes their secrets, which a log may repeat.
func (e *collector) readLogin(ctx context.Context, of api.CCMPod) (login *ccmLogin) {
	core := e.kube.CoreV1()
	pod, err := core.Pods(of.Namespace).Get(ctx, of.Name, metav1.GetOptions{})
	if err != nil {
		return nil
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.Secret == nil {
			continue
		}
		secret, err := core.Secrets(of.Namespace).Get(ctx, volume.Secret.SecretName, metav1.GetOptions{})
		if err != nil {
			continue
		}
		for _, data := range secret.Data {
			var conf ccmLogin
			if gcfg.FatalOnly(gcfg.ReadStringInto(&conf, string(data))) == nil && conf.Global.AuthURL != "" {
				login = &conf
			}
			e.hide(conf.Global.Secret, conf.Global.Password, conf.Global.Token)
		}
	}
	return login
}

// readLog returns the last lines of a pod's log. One that cannot be read says so in that folder of the bundle.
func (e *collector) readLog(ctx context.Context, folder, namespace, pod string) []string {
	ctx, cancel := context.WithTimeout(ctx, e.timeout()/2)
	defer cancel()
	text, err := e.kube.CoreV1().Pods(namespace).GetLogs(pod, &corev1.PodLogOptions{TailLines: new(int64(1000))}).DoRaw(ctx)
	if err != nil {
		text = fmt.Appendf(nil, "The log could not be read: %s\n", reason(err))
	}
	e.keep(folder+"/"+fileName(pod)+".log", string(text))
	const recent = 20
	lines := strings.Split(string(text), "\n")
	return lines[max(0, len(lines)-recent):]
}

// tryLogin returns Keystone's refusal of the CCM's credential, or why it was not tried.
// A running CCM notices a revocation only at its next call to the cloud.
func (e *collector) tryLogin(ctx context.Context, of *ccmLogin) (refusal string, untried error) {
	switch {
	case e.cloudErr != nil:
		return "", e.cloudErr
	case of.Global.ID == "" || of.Global.Secret == "" || of.Global.Password != "":
		return "", errors.New("only an application credential is tried, as a wrong password may lock its user out")
	case hostOf(of.Global.AuthURL) != hostOf(e.session.Credentials.AuthURL):
		return "", fmt.Errorf("it is for the Keystone at %s, and is sent to no other", hostOf(of.Global.AuthURL))
	}
	login := e.session.Credentials.WithoutIdentity("the CCM's cloud.conf")
	login.Method = clouds.MethodApplicationCredential
	login.ApplicationCredentialID, login.ApplicationCredentialSecret = of.Global.ID, clouds.Secret(of.Global.Secret)
	_, err := openstack.Connect(ctx, login, openstack.Options{})
	if isRevoked(err) {
		return "Keystone turns down a login with the application credential " + of.Global.ID, nil
	}
	return "", err
}

func isRevoked(err error) bool { return openstack.Status(err) == http.StatusUnauthorized }

func hostOf(address string) string {
	parsed, err := url.Parse(address)
	if err != nil {
		return ""
	}
	return parsed.Host
}
