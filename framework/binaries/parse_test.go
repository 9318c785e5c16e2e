package binaries

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func TestParseVersionOutput(t *testing.T) {
	for output, expected := range map[string]string{
		"etcd Version: 3.5.0\nGit SHA: 946a5a6\nGo Version: go1.16.3\n": "3.5.0",
		"etcd Version: 3.8.0-alpha.0\r\n":                               "3.8.0-alpha.0",
		"running on an unsupported arch\netcd Version: v3.5.21+k3s1":    "3.5.21+k3s1",
	} {
		actual, err := ParseVersionOutput(etcd, output)
		require.NoError(t, err)
		require.Equal(t, expected, actual.String())
	}
	for output, expected := range map[string]string{
		"":                     "printed nothing",
		"ls (GNU coreutils) 9": "GNU coreutils",
		"etcd Version: main":   `"main" is not an etcd version`,
		"Error: unknown flag: --version\nUsage:\n  etcdctl [command]": "the tool etcdctl",
	} {
		_, err := ParseVersionOutput(etcd, output)
		require.ErrorContains(t, err, expected)
	}
}

func TestVersionOutputRoundTrips(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	suffixes := []string{"", "-rc.1", "+k3s1", "~ds1-4", ".el9", "-0.20250101-abc+dirty"}
	for range 500 {
		expected := Version{random.IntN(5), random.IntN(100), random.IntN(999_999), suffixes[random.IntN(len(suffixes))]}
		actual, err := ParseVersionOutput(etcd, "etcd Version: "+expected.String()+"\nGit SHA: 1\n")
		require.NoError(t, err)
		require.Equal(t, expected, actual)
	}
}

func TestArchiveNamesFollowTheReleaseLayout(t *testing.T) {
	v := Version{3, 7, 0, "-rc.1"}
	require.Equal(t, "etcd-v3.7.0-rc.1-linux-s390x.tar.gz", formatArchiveName(v, "linux", "s390x"))
	require.Equal(t, "etcd-v3.7.0-rc.1-darwin-arm64.zip", formatArchiveName(v, "darwin", "arm64"))
	require.Equal(t, "etcd-v3.7.0-rc.1-windows-amd64.zip", formatArchiveName(v, "windows", "amd64"))
}

func TestFindChecksum(t *testing.T) {
	sum, other := strings.Repeat("ab", 32), strings.Repeat("cd", 32)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sum + "  a.zip\r\n")
	require.NoError(t, err)
	for name, text := range map[string]string{
		"among others":        other + "  a.zip.sig\n" + sum + "  a.zip\n" + other + "  ba.zip\n",
		"BOM and CRLF":        "\ufeff" + sum + "  a.zip\r\n",
		"UTF-16":              utf16,
		"comments and blanks": "# " + other + "  a.zip\n\n  " + sum + "\ta.zip  ",
		"binary mode":         strings.ToUpper(sum) + " *./a.zip\n",
		"BSD":                 "SHA256 (a.zip) = " + sum + "\n",
	} {
		actual, err := findChecksum(strings.NewReader(text), "a.zip")
		require.NoError(t, err, name)
		require.Equal(t, sum, actual, name)
	}
	for text, expected := range map[string]string{
		sum[1:] + "  a.zip":                     "no checksum for a.zip",
		"<html>":                                "no checksum for a.zip",
		sum + "  a.zip\n" + other + "  a.zip\n": "two different checksums",
		strings.Repeat("#", maxSumsSize+1):      "larger than the limit",
	} {
		_, err := findChecksum(strings.NewReader(text), "a.zip")
		require.ErrorContains(t, err, expected)
	}
}

func FuzzVersionSourceYieldsValidCacheKey(f *testing.F) {
	for _, source := range []string{"3.6", "v3.6.18", "3.5.21+k3s1", "3.6.18-x/../..", "3.6.1.partial-1", "3.6.18\n"} {
		f.Add(source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		if version, isVersion, err := parseVersionSource(source); isVersion && err == nil {
			k := string(newModuleKey(version, etcd, "go1.27.0"))
			require.Equal(t, []string{k, k, ""}, keyPattern.FindStringSubmatch(k))
		}
	})
}

func FuzzFindChecksum(f *testing.F) {
	f.Add(strings.Repeat("ab", 32) + "  a.zip\n")
	f.Add("SHA256 (a.zip) = " + strings.Repeat("AB", 32))
	f.Fuzz(func(t *testing.T, text string) {
		if sum, err := findChecksum(strings.NewReader(text), "a.zip"); err == nil {
			require.Regexp(t, "^[0-9a-f]{64}$", sum)
		}
	})
}

func FuzzVersionOutputRoundTrips(f *testing.F) {
	f.Add("etcd Version: 3.5.21-k3s1\nGit SHA: 0\n")
	f.Fuzz(func(t *testing.T, output string) {
		if version, err := ParseVersionOutput(etcd, output); err == nil {
			again, err := ParseVersionOutput(etcd, "etcd Version: "+version.String())
			require.NoError(t, err)
			require.Equal(t, version, again)
		}
	})
}
