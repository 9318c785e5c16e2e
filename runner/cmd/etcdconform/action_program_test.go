//go:build unix

package main

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	. "github.com/onsi/gomega"
)

var versionFlagPattern = regexp.MustCompile(`releaseVersion=source-\w{16}`)

// setUpActionSource unpacks a minimal source of the actions in directory, and returns the path of its script. The go
// command on PATH builds a program that prints the arguments of that build.
func (u *userEnvironment) setUpActionSource(directory, goMod string) string {
	script, err := os.ReadFile(filepath.Join(repositoryRoot, "scripts/action.sh"))
	u.Expect(err).NotTo(HaveOccurred())
	u.writeFile(directory+"/scripts/action.sh", string(script), 0o700)
	for _, name := range []string{"go.mod", "go.sum", "fixtures/a", "framework/a", "internal/a", "runner/a", "suites/a"} {
		u.writeFile(directory+"/"+name, goMod, 0o600)
	}
	u.writeFile("bin/go", `#!/bin/bash
output=${*: -2:1}etcdconform
printf '#!/bin/sh\necho built %s\n' "$*" >"$output" && chmod +x "$output"`, 0o700)
	u.env = append(u.env, "PATH="+u.joinPath("bin")+":"+os.Getenv("PATH"))
	return u.joinPath(directory + "/scripts/action.sh")
}

// runGateStep runs the main step of the gate action in a new job, and returns its log.
func (u *userEnvironment) runGateStep(code int, script string, variables ...string) string {
	u.t.Helper()
	u.setUpGitHubJob()
	variables = append(variables, "INPUT_ETCD=embedded", "INPUT_PROFILE=smoke", "INPUT_STRICT=false", "INPUT_OUT=out")
	stdout, stderr := u.waitForExit(code, u.startCommand("env", append(variables, script, "gate")...))
	return stdout + stderr
}

func TestActionAtReleaseTagDownloadsAndVerifiesTheProgram(t *testing.T) {
	u := newUserEnvironment(t)
	const name, release = "etcdconform-v1.2.3-linux-amd64", "site/acme/gate/releases/download/v1.2.3/"
	u.writeFile(name+"/etcdconform", "#!/bin/sh\necho downloaded\n", 0o700)
	u.writeFile(release+"SHA256SUMS", "", 0o600)
	u.waitForExit(0, u.startCommand("tar", "-czf", release+name+".tar.gz", name))
	publishChecksum := func(content string) {
		u.writeFile(release+"SHA256SUMS", fmt.Sprintf("%x  %s.tar.gz\n", sha256.Sum256([]byte(content)), name), 0o600)
	}
	server := httptest.NewServer(http.FileServer(http.Dir(u.joinPath("site"))))
	defer server.Close()
	u.env = append(u.env, "GITHUB_SERVER_URL="+server.URL)
	tagged, checkedOut := u.setUpActionSource("_actions/acme/gate/v1.2.3", ""), u.setUpActionSource("checkout", "")

	publishChecksum(u.readFile(release + name + ".tar.gz"))
	u.Expect(u.runGateStep(0, tagged)).To(Equal("downloaded\n"))
	u.Expect(u.runGateStep(0, checkedOut, "ETCDCONFORM_ACTION_SOURCE=acme/gate@refs/tags/v1.2.3")).To(Equal("downloaded\n"))

	publishChecksum("another archive")
	u.Expect(u.runGateStep(2, tagged)).To(And(ContainSubstring("does not match"), Not(ContainSubstring("downloaded"))))

	withoutRelease := u.setUpActionSource("_actions/acme/fork/v1.2.3", "")
	u.Expect(u.runGateStep(0, withoutRelease)).To(MatchRegexp(`built .*releaseVersion=v1\.2\.3 `))
}

func TestActionGivesEachSourceItsOwnVersion(t *testing.T) {
	u := newUserEnvironment(t)
	getVersion := func(directory, goMod string) string {
		return versionFlagPattern.FindString(u.runGateStep(0, u.setUpActionSource(directory, goMod)))
	}
	first := getVersion("_actions/acme/gate/main", "one")
	u.Expect(first).NotTo(BeEmpty())
	u.Expect(getVersion("checkout", "one")).To(Equal(first))
	u.Expect(getVersion("_actions/acme/gate/main", "two")).NotTo(Equal(first))
}

func TestActionSavesItsCacheOnlyIfItGrew(t *testing.T) {
	u := newUserEnvironment(t)
	u.setUpGitHubJob()
	u.env = append(u.env, "RUNNER_TEMP="+u.joinPath("temp"))
	script := u.setUpActionSource("checkout", "")
	runStep := func(step string, variables ...string) map[string]string {
		u.writeFile("output", "", 0o600)
		u.waitForExit(0, u.startCommand("env", append(variables, script, step)...))
		return u.readEntries("output")
	}
	located := runStep("locate")
	getSaveKey := func(restoredKey string) string {
		return runStep("save-key", "INPUT_KEY="+located["key"], "INPUT_INITIAL_CONTENTS="+located["contents"], "INPUT_RESTORED_KEY="+restoredKey)["key"]
	}
	u.Expect(getSaveKey("")).To(BeEmpty())

	u.writeFile("temp/etcdconform-action/program/v1/etcdconform", "", 0o700)
	withProgram := getSaveKey("")
	u.Expect(withProgram).To(HavePrefix(located["key"]))
	u.writeFile("temp/etcdconform-action/cache/archive-candidate/etcd", "", 0o700)
	u.Expect(getSaveKey(withProgram)).To(BeEmpty())
	u.writeFile("temp/etcdconform-action/cache/download-3.6.18/etcd", "", 0o700)
	u.Expect(getSaveKey(withProgram)).To(And(HavePrefix(located["key"]), Not(Equal(withProgram))))
}
