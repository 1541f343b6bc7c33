//go:build linux

package scenario

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/openstack-talos/openstack-talos/hack/lab"
)

type command = func(ts *testscript.TestScript, negated bool, args []string)

// commands are what the scripts have besides testscript's own.
func commands(l *lab.Lab) map[string]command {
	return map[string]command{
		"exits":     positive("exits CODE PROGRAM [ARG...]", 2, exits),
		"expand":    positive("expand FILE...", 1, expand),
		"capture":   positive("capture VARIABLE REGEXP", 2, capture),
		"flatten":   positive("flatten [FIELDS-FILE]", 0, flatten),
		"events":    positive("events KIND...", 1, events),
		"fetch":     positive("fetch URL", 1, fetch),
		"handshake": handshake,
		"norebuild": positive("norebuild SERVER-ID", 1, noRebuild),
		"inventory": positive("inventory", 0, cloud{l}.inventory),
		"servers":   positive("servers NAME-PREFIX", 1, cloud{l}.servers),
		"lose":      positive("lose NAME-PREFIX", 1, cloud{l}.lose),
		"writes":    positive("writes", 0, cloud{l}.writes),
	}
}

func positive(usage string, least int, run func(*testscript.TestScript, []string)) command {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if negated || len(args) < least {
			ts.Fatalf("usage: %s", usage)
		}
		run(ts, args)
	}
}

// exits runs a program that must end with exactly that code.
func exits(ts *testscript.TestScript, args []string) {
	code := 0
	if err, exit := ts.Exec(args[1], args[2:]...), new(exec.ExitError); errors.As(err, &exit) {
		code = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("the exit code is %d", code)
	}
}

// expand puts the variables' values into files.
func expand(ts *testscript.TestScript, args []string) {
	for _, name := range args {
		ts.Check(os.WriteFile(ts.MkAbs(name), []byte(os.Expand(ts.ReadFile(name), ts.Getenv)), 0o600))
	}
}

// capture sets a variable to the first group of a match in stdout.
func capture(ts *testscript.TestScript, args []string) {
	match := regexp.MustCompile("(?m)" + args[1]).FindStringSubmatch(ts.ReadFile("stdout"))
	if len(match) < 2 || match[1] == "" {
		ts.Fatalf("stdout has no match for %s", args[1])
	}
	ts.Setenv(args[0], match[1])
}

// flatten turns stdout, which must be one JSON document, into lines such as
// "nodes[].name=a". Each field that the file lists must be among them.
func flatten(ts *testscript.TestScript, args []string) {
	var document any
	ts.Check(json.Unmarshal([]byte(ts.ReadFile("stdout")), &document))
	out, seen := ts.Stdout(), map[string]bool{}
	var walk func(path string, value any)
	walk = func(path string, value any) {
		seen[path] = true
		switch value := value.(type) {
		case map[string]any:
			for _, key := range slices.Sorted(maps.Keys(value)) {
				walk(strings.TrimPrefix(path+"."+key, "."), value[key])
			}
		case []any:
			if len(value) == 0 {
				fmt.Fprintf(out, "%s=[]\n", path)
			}
			for _, item := range value {
				walk(path+"[]", item)
			}
		default:
			fmt.Fprintf(out, "%s=%v\n", path, value)
		}
	}
	walk("", document)
	for _, file := range args {
		for _, field := range strings.Fields(ts.ReadFile(file)) {
			if !seen[field] {
				ts.Fatalf("the field %s is gone, and scripts rely on it", field)
			}
		}
	}
}

// events checks that each line of stderr is an event in JSON, and that these kinds are among them.
func events(ts *testscript.TestScript, kinds []string) {
	for line := range strings.Lines(ts.ReadFile("stderr")) {
		var event map[string]any
		if err := json.Unmarshal([]byte(line), &event); err != nil || event["time"] == nil || event["task"] == nil && event["detail"] == nil {
			ts.Fatalf("not an event: %s", line)
		}
		kinds = slices.DeleteFunc(kinds, func(kind string) bool { return kind == event["kind"] })
	}
	if len(kinds) > 0 {
		ts.Fatalf("no event is of the kind %v", kinds)
	}
}

const patience = 2 * time.Minute

func mustBeLoopback(ts *testscript.TestScript, address string) {
	if host, _, _ := net.SplitHostPort(address); !net.ParseIP(host).IsLoopback() {
		ts.Fatalf("%s is not on loopback", address)
	}
}

// fetch prints a page. It tries for a while, as a Service has its address before its pod is ready.
func fetch(ts *testscript.TestScript, args []string) {
	request, err := http.NewRequest(http.MethodGet, args[0], nil)
	ts.Check(err)
	mustBeLoopback(ts, request.URL.Host)
	client := http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Do(request)
	for deadline := time.Now().Add(patience); err != nil && time.Now().Before(deadline); response, err = client.Do(request) {
		time.Sleep(200 * time.Millisecond)
	}
	ts.Check(err)
	defer response.Body.Close()
	_, err = io.Copy(ts.Stdout(), response.Body)
	ts.Check(err)
}

// handshake FROM HOST:PORT succeeds if a caller with that address gets as far as the server's certificate.
func handshake(ts *testscript.TestScript, negated bool, args []string) {
	if len(args) != 2 {
		ts.Fatalf("usage: handshake FROM HOST:PORT")
	}
	mustBeLoopback(ts, args[1])
	answered := false
	dialer := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(args[0])}, Timeout: patience}
	conn, err := tls.DialWithDialer(dialer, "tcp", args[1], &tls.Config{
		InsecureSkipVerify: true, NextProtos: []string{"h2"},
		VerifyConnection: func(tls.ConnectionState) error {
			answered = true
			return nil
		},
	})
	if err == nil {
		_ = conn.Close()
	}
	if answered == negated {
		ts.Fatalf("answered: %t, error: %v", answered, err)
	}
}
