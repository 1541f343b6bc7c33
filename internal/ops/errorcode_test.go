package ops

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/test/must"
)

func TestTheCauseOfAnErrorDecidesItsCode(t *testing.T) {
	for want, cause := range map[api.ErrorCode]error{
		api.ErrorLoginRefused:     &openstack.Error{Status: 401},
		api.ErrorQuotaExceeded:    &openstack.Error{Status: 403, Message: "Quota exceeded for cores"},
		api.ErrorForbidden:        &openstack.Error{Status: 403},
		api.ErrorCloudFailed:      &openstack.Error{Status: 503},
		api.ErrorCloudUnreachable: &openstack.Error{},
		api.ErrorTimedOut:         wait.Advise(&wait.TimeoutError{}, "Wait."),
		api.ErrorKubernetesFailed: apierrors.NewUnauthorized(""),
		api.ErrorTalosFailed:      status.Error(codes.Unavailable, ""),
	} {
		for _, err := range []error{&graph.StepError{Step: &graph.Step{}, Err: cause}, problem.WithCode(api.ErrorPlanRefused, fmt.Errorf("a: %w", cause))} {
			if got := ErrorCode(err); got != want {
				t.Errorf("%v has the code %s, want %s", err, got, want)
			}
		}
	}
	if got := ErrorCode(&graph.StepError{Step: &graph.Step{}, Err: io.EOF}); got != api.ErrorStepFailed {
		t.Errorf("a step of no known kind has the code %s", got)
	}
}

func TestEveryErrorCodeIsGivenAndDocumented(t *testing.T) {
	var given []string
	for _, kind := range errorKinds(io.EOF) {
		given = append(given, string(kind.code))
	}
	slices.Sort(given)
	for path, pattern := range map[string]string{"../../pkg/api/errors.go": `ErrorCode = "(\w+)"`, "../../docs/errors.md": "(?m)^\\| `(\\w+)` \\|"} {
		var listed []string
		for _, match := range regexp.MustCompile(pattern).FindAllSubmatch(must.Get(os.ReadFile(path))(t), -1) {
			listed = append(listed, string(match[1]))
		}
		if slices.Sort(listed); !slices.Equal(listed, given) {
			t.Errorf("%s has %s, and errors get %s", path, listed, given)
		}
	}
}
