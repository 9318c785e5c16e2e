package text

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	. "github.com/onsi/gomega"
)

func TestSanitizeForConsole(t *testing.T) {
	const begin, end = "-----BEGIN EC PRIVATE" + " KEY-----", "-----END EC PRIVATE" + " KEY-----"
	for input, expected := range map[string]string{
		"plain\ttext, ünïcode\n":                  "plain\ttext, ünïcode\n",
		"\x1b[2Jgone\rover\x00\x7f":               `\x1b[2Jgone\rover\x00\x7f`,
		"one\r\ntwo":                              "one\ntwo",
		"\u009b1m \u202eesrever \uffff":           `\u009b1m \u202eesrever \uffff`,
		"bad \xff byte":                           "bad \ufffd byte",
		"::error::a\n \u00a0::add-mask::b [::1]":  ": :error::a\n \u00a0: :add-mask::b [::1]",
		"x ##[error]y":                            "x ## [error]y",
		"a " + begin + "\nTUlJ+/=\n" + end + " b": "a [private key removed] b",
	} {
		if actual := SanitizeForConsole(input); actual != expected {
			t.Errorf("SanitizeForConsole(%q) = %q, expected %q", input, actual, expected)
		}
	}
}

func FuzzConsoleLeavesOnlyText(f *testing.F) {
	f.Add("a\x1b[31m\r\n:::x::\n###[[y]\xc2", 7)
	f.Fuzz(func(t *testing.T, input string, limit int) {
		actual := SanitizeForConsole(input)
		if !utf8.ValidString(Truncate(actual, max(0, limit))) || strings.ContainsFunc(actual, isControl) || strings.Contains(actual, "##[") {
			t.Fatalf("SanitizeForConsole(%q) = %q", input, actual)
		}
		for line := range strings.Lines(actual) {
			if strings.HasPrefix(strings.TrimSpace(line), "::") {
				t.Fatalf("SanitizeForConsole(%q) holds the command %q", input, line)
			}
		}
	})
}

func TestReadFile(t *testing.T) {
	g := NewWithT(t)
	readContent := func(content string) ([]byte, error) {
		path := filepath.Join(t.TempDir(), "file")
		g.Expect(os.WriteFile(path, []byte(content), 0o600)).To(Succeed())
		return ReadFile(path, 4)
	}
	g.Expect(readContent("\xef\xbb\xbfabcd")).To(BeEquivalentTo("abcd"))
	g.Expect(readContent("\xff\xfea\x00b\x00")).To(BeEquivalentTo("ab"))
	g.Expect(readContent("abcde")).Error().To(MatchError(ContainSubstring("larger than the limit of 4 B")))
}
