package gotest

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/etcdconform/etcdconform/framework"
)

var markerPattern = regexp.MustCompile(`^(?:=== (RUN|PAUSE|CONT|NAME) +|(?: {4})*--- (PASS|FAIL|SKIP): )(\S*)`)

// failureError is the error of a test that failed.
type failureError struct {
	error
	count int
}

// CountFailures returns how many tests and subtests logged a failure, for an error of Run.
func CountFailures(err error) int {
	failure, _ := errors.AsType[failureError](err)
	return failure.count
}

// parseResult converts the verbose output of one test into an error. If finished is false, it has no result line yet.
func parseResult(name, output, allowedSkip string, finished bool) error {
	logs, testsByResult := map[string]string{}, map[string][]string{}
	current := name
	for line := range strings.Lines(output) {
		switch match := markerPattern.FindStringSubmatch(line); {
		case match == nil:
			logs[current] += line
		case match[1] != "":
			current = match[3]
		default:
			testsByResult[match[2]] = append(testsByResult[match[2]], match[3])
		}
	}
	formatLogs := func(tests []string) string {
		var text strings.Builder
		for _, test := range tests {
			if logs[test] != "" {
				fmt.Fprintf(&text, "\n%s:\n%s", test, strings.TrimRight(logs[test], "\n"))
			}
		}
		return text.String()
	}
	testsByResult["SKIP"] = slices.DeleteFunc(testsByResult["SKIP"], func(test string) bool {
		return allowedSkip != "" && test != name && strings.Contains(logs[test], allowedSkip)
	})
	switch {
	case len(testsByResult["FAIL"]) > 0:
		// A parent fails with its subtests, and has no log unless it has a failure of its own.
		logged := slices.DeleteFunc(testsByResult["FAIL"], func(test string) bool { return logs[test] == "" })
		return failureError{fmt.Errorf("%s failed%s", name, formatLogs(logged)), len(logged)}
	case !finished && logs[current] != "":
		return errors.New(strings.TrimSpace(formatLogs([]string{current})))
	case !finished:
		return nil
	case len(testsByResult["SKIP"]) > 0:
		return fmt.Errorf("%w: %s was skipped%s", framework.ErrCannotJudge, testsByResult["SKIP"][0], formatLogs(testsByResult["SKIP"]))
	case len(testsByResult["PASS"]) == 0 || testsByResult["PASS"][0] != name:
		return fmt.Errorf("%w: %s did not run", framework.ErrCannotJudge, name)
	}
	return nil
}
