package cloudconfig

import "testing"

// A cloud.conf that another tool wrote may hold anything, and a password of ours must come back whole.
func FuzzCloudConf(f *testing.F) {
	for _, seed := range []string{
		"", `a"b\c#d;e`, " a\t\n", "\\\n", "\ufeff", "a\rb", "[Global]\npassword = \"a\\\"b\"\n[LoadBalancer]\nenabled\n[LoadBalancerClass \"a\"]\n",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, given string) {
		if read := ParseConf([]byte(given)); read != nil && read.LoadBalancer.Provider == "" {
			t.Fatalf("%q has no provider", given)
		}
		written, err := conf{global: {"password": {given}, "user-id": {"after"}}}.write()
		if err != nil {
			return // TestAnyTextSurvivesTheCCMsParser checks which texts are refused.
		}
		if read := ParseConf(written); read == nil || read.Global.Password != given || read.Global.UserID != "after" {
			t.Fatalf("read %+v from %q", read, written)
		}
	})
}
