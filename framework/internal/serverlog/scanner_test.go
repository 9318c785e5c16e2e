package serverlog

import (
	"encoding/json"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func scanOutput(output string) *Scanner {
	scanner := &Scanner{}
	_, _ = scanner.Write([]byte(output))
	scanner.Flush()
	return scanner
}

func TestExitReason(t *testing.T) {
	const info, warn = `{"level":"info","msg":"closing"}` + "\n", `{"level":"warn","msg":"slow","error":"disk"}` + "\n"
	for output, expected := range map[string]string{
		"":                 "it printed nothing",
		"one\r\ntwo\r\n\n": "two",
		warn + info:        "slow: disk",
		warn + `{"level":"fatal","msg":"discovery failed","error":"no"}` + "\n" + warn: "discovery failed: no",
		`{"level":"panic","msg":"execute job failed","panic":"nil map"}`:               "execute job failed: nil map",
		info + "panic: first\n\ngoroutine 1:\npanic: second\n":                         "panic: first",
		"flag provided but not defined: -x\nUsage:\n  etcd [flags]\n":                  "flag provided but not defined: -x",
		warn + "SIGABRT: abort\nPC=0x1 m=0\n":                                          "SIGABRT: abort",
	} {
		assert.Equal(t, expected, scanOutput(output).Summary().ExitReason)
	}
}

func TestSummaryClassifiesLines(t *testing.T) {
	const (
		zapPanic    = `{"level":"panic","msg":"bad data"}` + "\npanic: bad data\n\ngoroutine 1 [running]:\n"
		nilPointer  = "panic: runtime error: invalid memory address or nil pointer dereference"
		httpPanic   = "2027/01/02 03:04:05 http: panic serving 127.0.0.1:1: boom"
		addressSan  = "==7==ERROR: AddressSanitizer: heap-use-after-free"
		failedJob   = `{"level":"panic","msg":"execute job failed","panic":"boom","stacktrace":"f\nruntime.gopanic\ng"}` + "\n"
		consoleTime = "2027-01-02T03:04:05Z\t"
	)
	for output, expected := range map[string]Summary{
		"==================\nWARNING: DATA RACE\n": {SurvivableCrash: "WARNING: DATA RACE"},
		httpPanic:  {SurvivableCrash: httpPanic},
		addressSan: {SurvivableCrash: addressSan},
		`{"level":"info","msg":"http2: panic serving x"}`:                            {SurvivableCrash: "http2: panic serving x"},
		`{"level":"dpanic","msg":"odd"}`:                                             {SurvivableCrash: "odd"},
		`{"level":"error","msg":"Recovered from panic"}`:                             {SurvivableCrash: "Recovered from panic"},
		`{"level":"error","msg":"rpc","stack":"goroutine 7 [running]:\npanic({1})"}`: {Crash: "rpc"},
		"oops\ngoroutine 7 [running]:\n":                                             {Crash: "goroutine 7 [running]:"},
		"fatal error: concurrent map writes":                                         {Crash: "fatal error: concurrent map writes"},
		"panic: interface conversion":                                                {Crash: "panic: interface conversion"},
		failedJob:                                                                    {Crash: "execute job failed: boom"},
		zapPanic:                                                                     {DeliberatePanic: "bad data"},
		zapPanic + failedJob:                                                         {DeliberatePanic: "bad data"},
		zapPanic + "\t" + nilPointer:                                                 {DeliberatePanic: "bad data", Crash: nilPointer},
		`{"level":"fatal","msg":"no","error":"why"}`:                                 {Fatal: "no: why"},
		consoleTime + "fatal\tmain.go:1\tno\t{\"error\": \"why\"}":                   {Fatal: "no: why"},

		`{"level":"error","msg":"failed","stacktrace":"main.f\n\tf.go:1\nruntime.main"}`: {},
		consoleTime + "warn\tmain.go:1\tslow\t{\"key\": \"WARNING: DATA RACE\"}":         {},
		`W | etcdserver: request "key:\"http: panic serving\"" took too long`:            {},
	} {
		actual := scanOutput(output).Summary()
		actual.ExitReason = ""
		assert.Equal(t, expected, actual, output)
	}
}

func TestFindHostErrorSkipsInjectedErrors(t *testing.T) {
	scanner := scanOutput(`{"level":"warn","msg":"write","error":"no space left on device"}
{"level":"warn","msg":"put","error":"etcdserver: mvcc: database space exceeded"}
sh: Too many open files`)
	require.Equal(t, "write: no space left on device", scanner.FindHostError(nil))
	require.Equal(t, "sh: Too many open files", scanner.FindHostError([]error{syscall.ENOSPC}))
	require.Empty(t, scanner.FindHostError([]error{syscall.ENOSPC, syscall.EMFILE}))
}

func TestClientDataIsIgnoredAndWriteBoundariesDoNotMatter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		marker := rapid.SampledFrom([]string{
			"WARNING: DATA RACE", "\npanic: x\n", `","level":"fatal`, "\tfatal\t", "too many open files", `\`, "runtime.gopanic",
		})
		value := strings.Join(rapid.SliceOfN(marker, 1, 4).Draw(t, "markers"), "")
		quoted, err := json.Marshal(strings.Repeat(value, rapid.SampledFrom([]int{1, 6000}).Draw(t, "repeats")))
		require.NoError(t, err)
		line := `{"level":"warn","msg":"slow","request":` + string(quoted) + "}\n"

		alerts := 0
		scanner := &Scanner{OnAlert: func() { alerts++ }}
		writeInChunks := func(output string) {
			for size := rapid.IntRange(1, 5000).Draw(t, "size"); output != ""; output = output[min(size, len(output)):] {
				_, _ = scanner.Write([]byte(output[:min(size, len(output))]))
				if len(scanner.partialLine) > maxHeadBytes+maxTailBytes {
					t.Fatalf("the scanner retains %d bytes", len(scanner.partialLine))
				}
			}
		}
		writeInChunks(line)
		require.Equal(t, Summary{ExitReason: "slow"}, scanner.Summary())
		require.Empty(t, scanner.FindHostError(nil))
		writeInChunks("WARNING: DATA RACE\n" + strings.Replace(line, "warn", "fatal", 1))
		require.Equal(t, Summary{ExitReason: "slow", SurvivableCrash: "WARNING: DATA RACE", Fatal: "slow"}, scanner.Summary())
		require.NotZero(t, alerts)
	})
}

func TestFatalLineIsTheExitReasonAndIsTruncated(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		noise := rapid.StringMatching(`( *[a-d{}"]* *\n)*`)
		reason := "panic: " + strings.Repeat("é", rapid.IntRange(1, 1000).Draw(t, "length"))
		actual := scanOutput(noise.Draw(t, "before") + reason + "\n" + noise.Draw(t, "after")).Summary().ExitReason
		require.True(t, strings.HasPrefix(reason, strings.TrimSuffix(actual, "…")))
		require.True(t, utf8.ValidString(actual))
		require.LessOrEqual(t, len(actual), maxTextBytes+len("…"))
	})
}
