package cli

import (
	"bytes"
	"context"
	"strings"
	"testing"
)

func TestAFlagGivenTwiceIsRefusedUnlessItIsAList(t *testing.T) {
	t.Chdir(t.TempDir())
	for line, want := range map[string]string{
		"validate -f base.yaml -f prod.yaml":           "error: --filename (-f) is given twice",
		"validate --filename=a -fb":                    "error: --filename (-f) is given twice",
		"-v 1 validate -v=2":                           "error: --v (-v) is given twice",
		"down -yy":                                     "error: --yes (-y) is given twice",
		"ccm status --context=hunter2 --context=other": "error: --context is given twice",
		"ccm render --values a --values b":             "error: --values: open a",
		"validate -f -f":                               "error: -f: file does not exist",
	} {
		var out bytes.Buffer
		code := newApp(Kubectl, "kubectl openstack-talos", nil, &out, &out).run(context.Background(), strings.Fields(line)...)
		if code != exitUsage || !strings.HasPrefix(out.String(), want) || strings.Contains(out.String(), "hunter2") {
			t.Errorf("%s: got exit code %d and %q, want %q", line, code, out.String(), want)
		}
	}
}
