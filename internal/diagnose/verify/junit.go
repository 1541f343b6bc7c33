package verify

import (
	"encoding/xml"
	"fmt"
	"io"
	"strings"

	"github.com/openstack-talos/openstack-talos/pkg/api"
)

type junitSuite struct {
	XMLName  xml.Name    `xml:"testsuite"`
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Errors   int         `xml:"errors,attr"`
	Skipped  int         `xml:"skipped,attr"`
	Time     string      `xml:"time,attr"`
	Cases    []junitCase `xml:"testcase"`
}

type junitCase struct {
	Name    string        `xml:"name,attr"`
	Class   string        `xml:"classname,attr"`
	Time    string        `xml:"time,attr"`
	Failure *junitMessage `xml:"failure"`
	Error   *junitMessage `xml:"error"`
	Skipped *junitMessage `xml:"skipped"`
	Output  string        `xml:"system-out,omitempty"`
}

type junitMessage struct {
	Message string   `xml:"message,attr"`
	Type    api.Code `xml:"type,attr,omitempty"`
	Text    string   `xml:",chardata"`
}

// WriteJUnit writes one test case for each check. A check that did not run is
// an error rather than skipped, since CI systems show a skip as green.
func WriteJUnit(w io.Writer, results []api.CheckResult) error {
	suite := junitSuite{Name: "openstack-talos", Tests: len(results)}
	var seconds float64
	for _, result := range results {
		seconds += result.Seconds
		test := junitCase{Name: result.Name, Class: "verify", Time: fmt.Sprintf("%.3f", result.Seconds)}
		message := &junitMessage{Message: result.Summary}
		var text strings.Builder
		for i, finding := range api.MergeFindings(result.Findings) {
			if i == 0 {
				message.Type = finding.Code
			}
			fmt.Fprintf(&text, "%s: %s [%s]\n  %s\n", finding.Subject, finding.Cause, finding.Code, finding.Next)
		}
		message.Text = text.String()
		switch result.Outcome {
		case api.CheckPassed:
			test.Output = result.Summary
		case api.CheckFailed:
			test.Failure = message
			suite.Failures++
		case api.CheckNotApplicable:
			test.Skipped = message
			suite.Skipped++
		default:
			test.Error = message
			suite.Errors++
		}
		suite.Cases = append(suite.Cases, test)
	}
	suite.Time = fmt.Sprintf("%.3f", seconds)
	document, err := xml.MarshalIndent(struct {
		XMLName xml.Name `xml:"testsuites"`
		Suite   junitSuite
	}{Suite: suite}, "", "  ")
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(w, "%s%s\n", xml.Header, document)
	return err
}
