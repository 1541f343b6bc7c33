package export

import (
	"bytes"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/must"
)

func valuesOf(text string) object { return must.Value(decode([]byte(text)))[0].(object) }

func TestWhatCountsAsSecret(t *testing.T) {
	for text, want := range map[string]string{
		`{db: {password: x}}`:                                    "v.db.password",
		`{db: {password: 123456}}`:                               "v.db.password",
		`{credentials: {contents: {cloud: x}}}`:                  "v.credentials.contents.cloud",
		`{s3: {accessKey: x}}`:                                   "v.s3.accessKey",
		`{tls: {key: x}}`:                                        "v.tls.key",
		`{env: [{name: DB_PASSWORD, value: x}]}`:                 "v.env[0].value",
		`{args: [--api-token=x]}`:                                "v.args[0]",
		`{args: [--api-token, x]}`:                               "v.args[1]",
		`{url: "postgres://app:x@db/app"}`:                       "v.url",
		`{url: "https://example.com/hook?token=x"}`:              "v.url",
		`{config: "[default]\naws_secret_access_key = x\n"}`:     "v.config",
		`{pem: "-----BEGIN EC PRIVATE KEY-----"}`:                "v.pem",
		`{pem: LS0tLS1CRUdJTiBFQyBQUklWQVRFIEtFWS0tLS0t}`:        "v.pem",
		`{extra: [{kind: Secret, stringData: {a: b}}]}`:          "v.extra[0]",
		`{extra: "kind: Secret\ndata: {a: Yg==}"}`:               "v.extra",
		`{patch: [{op: add, path: /data/password, value: x}]}`:   "v.patch[0].value",
		`{extraEnv: [{name: MOTTO, value: harmless}]}`:           "v.extraEnv[0].value",
		`{extraArgs: [--v=5, --tenant=harmless]}`:                "v.extraArgs[1]",
		`{motd: "harmless\nlines"}`:                              "v.motd",
		`{auth: {existingSecret: db, username: app}}`:            "",
		`{password: "", createSecret: true}`:                     "",
		`{imagePullSecrets: [{name: registry}], secretName: db}`: "",
		`{tolerations: [{key: gpu, operator: Exists}]}`:          "",
		`{valueFrom: {secretKeyRef: {name: db, key: password}}}`: "",
		`{topologyKey: zone, repo: "ssh://git@example.com/a"}`:   "",
		`{args: [--secret-name=db, --token-auth=true]}`:          "",
	} {
		got := ""
		file := &spec.Cluster{}
		file.CCM.Values = valuesOf(text)
		for _, found := range newSecretScanner(Secrecy{}, file).inValues("ccm.values", valuesOf(text)) {
			got += "v" + strings.TrimPrefix(found.field, "ccm.values")
		}
		if got != want {
			t.Errorf("%s: found %q, want %q", text, got, want)
		}
	}
}

func TestTheUserHasTheLastWord(t *testing.T) {
	values := valuesOf(`{auth: {user: a, password: b, token: c}, list: [{password: d}, e], plain: f, same: a}`)
	s := newSecretScanner(Secrecy{Secret: []string{"v.auth.user"}, NotSecret: []string{"v.auth.token"}}, &spec.Cluster{})
	withheld := withhold(values, s.inValues("v", values))
	want := []object{valuesOf(`{auth: {token: c}, plain: f}`), valuesOf(`{auth: {user: a, password: b}, list: [{password: d}, e], same: a}`)}
	if diff := cmp.Diff(want, []object{values, withheld}); diff != "" || s.checkOverrides() != nil {
		t.Errorf("%v\n%s", s.checkOverrides(), diff)
	}
}

func TestAChartWithASecretIsNotCopied(t *testing.T) {
	file := load("minimal")
	file.CCM.Chart = t.TempDir()
	for name, text := range map[string]string{"Chart.yaml": "{apiVersion: v2, name: ccm, version: 1.0.0}", "values.yaml": "db:\n  password: CANARY\n"} {
		if err := writeFile(file.CCM.Chart+"/"+name, []byte(text)); err != nil {
			t.Fatal(err)
		}
	}
	for _, allowed := range [][]string{nil, {"ccm.chart"}} {
		tree := must.Value(GitOps(t.Context(), file, installedAs(file), GitOpsOptions{Secrecy: Secrecy{NotSecret: allowed}}))
		copied := slices.ContainsFunc(sortedKeys(tree.Files), func(name string) bool { return leaks(tree.Files[name]) })
		suspended := ensureMap(objectsIn(tree, "releases/openstack-ccm.yaml", "HelmRelease")[0], "spec")["suspend"] == true
		if copied != (allowed != nil) || suspended == copied {
			t.Errorf("with --not-secret %v: copied %t, suspended %t", allowed, copied, suspended)
		}
	}
}

func TestAValueThatLandedInASecretIsWithheld(t *testing.T) {
	file := load("full")
	file.Addons[2].Values["motto"] = "CANARY-motto"
	installed := installedAs(file)
	installed.ValuesInSecrets = []string{"CANARY-motto"}
	tree := must.Value(GitOps(t.Context(), file, installed, GitOpsOptions{Secrecy: Secrecy{Fetch: emptyChart}}))
	if leaks(tree.Files["releases/monitoring.yaml"]) || !bytes.Contains(tree.Secrets, []byte("CANARY-motto")) {
		t.Errorf("it is in the release, or not in its Secret:\n%s", tree.Files["releases/monitoring.yaml"])
	}
}

func TestAKustomizationsSettingsAreWithheldUnlessVouchedFor(t *testing.T) {
	file := load("full")
	for _, vouched := range [][]string{nil, {"addons[4].kustomize"}} {
		tree := must.Value(GitOps(t.Context(), file, installedAs(file), GitOpsOptions{Secrecy: Secrecy{NotSecret: vouched, Fetch: emptyChart}}))
		objects := tree.Files["charts/extras/objects.yaml"]
		if bytes.Contains(objects, []byte("Hello")) != (vouched != nil) || leaks(objects) {
			t.Errorf("with --not-secret %v:\n%s", vouched, objects)
		}
	}
}

func TestTheGuidesPinTheTestedProviders(t *testing.T) {
	tested := string(must.Value(os.ReadFile("../../docs/export.md")))
	for _, target := range []string{targetCAPI, targetKamaji} {
		command := regexp.MustCompile("clusterctl init (--[^`]*)").FindSubmatch(must.Value(build(t, target, load("minimal"))).Files[GuideFile])
		for argument := range strings.FieldsSeq(string(command[1])) {
			if _, version, pinned := strings.Cut(argument, ":v"); argument[0] != '-' && (!pinned || !strings.Contains(tested, " "+version)) {
				t.Errorf("%s: %s names no version that docs/export.md lists as tested", target, argument)
			}
		}
	}
}
