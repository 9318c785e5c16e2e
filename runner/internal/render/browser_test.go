package render

import (
	"context"
	"encoding/json"
	"fmt"
	"html"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/runner/internal/report"
)

// loadInBrowser loads a page in headless Chromium, and gives the document as its scripts left it.
func loadInBrowser(t *testing.T, page string) string {
	t.Helper()
	chromium, err := exec.LookPath("chromium")
	if err != nil {
		if os.Getenv("ETCDCONFORM_REQUIRE_CHROMIUM") == "1" {
			t.Fatal(err)
		}
		t.Skip("REPORT.HTML IS NOT TESTED IN A BROWSER: chromium is not on PATH")
	}
	g, dir := NewWithT(t), t.TempDir()
	file := filepath.Join(dir, report.HTMLFile)
	g.Expect(os.WriteFile(file, []byte(page), 0o600)).To(Succeed())
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	// The sandbox cannot start as root or in most containers. No name resolves, so the browser calls nobody.
	out, err := exec.CommandContext(ctx, chromium, "--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage",
		"--disable-background-networking", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND",
		"--user-data-dir="+filepath.Join(dir, "profile"), "--dump-dom", "file://"+file).Output()
	g.Expect(err).NotTo(HaveOccurred())
	return string(out)
}

var (
	policy = regexp.MustCompile(`<meta http-equiv="Content-Security-Policy"[^>]*>`)
	answer = regexp.MustCompile(`<body data-answer="([^"]*)"`)
)

// evaluateScript runs the body of a function in the page. For that it drops the page's policy, so escaping alone must hold.
func evaluateScript[T any](t *testing.T, page []byte, body string) (result T) {
	t.Helper()
	script := fmt.Sprintf(`<script>document.body.dataset.answer = JSON.stringify((() => {
		const all = selector => Array.from(document.querySelectorAll(selector));
		const visible = () => all(".spec").filter(row => row.checkVisibility()).map(row => row.querySelector("code").textContent);
		const type = (id, value) => {
			document.getElementById(id).value = value;
			document.getElementById(id).dispatchEvent(new Event("input", {bubbles: true}));
			return visible();
		};
		%s
	})())</script></body>`, body)
	found := answer.FindStringSubmatch(loadInBrowser(t, strings.Replace(policy.ReplaceAllString(string(page), ""), "</body>", script, 1)))
	g := NewWithT(t)
	g.Expect(found).NotTo(BeEmpty(), "the test's script did not finish")
	g.Expect(json.Unmarshal([]byte(html.UnescapeString(found[1])), &result)).To(Succeed())
	return result
}

func TestPageRunsUnderItsOwnPolicyAndShowsEveryDetail(t *testing.T) {
	g := NewWithT(t)
	directory := fstest.MapFS{"evidence/watch.progress.follows-events/run-2/m0.log": {Data: []byte(strings.Repeat("early\n", 9000) + "the last words\n")}}
	page := string(mustRenderFiles(t, readStoredReport(t), directory)[report.HTMLFile])
	g.Expect(page).NotTo(MatchRegexp(`(?i)src=|<link|url\(|https?:`), "the page must stand alone")
	document := loadInBrowser(t, page)
	for _, fact := range []string{
		`<span id="verdict">fail</span>`, "shard 2 of 3", "5ab1ec7", "download", "We do not use auth.", "Progress never precedes events",
		"the last words", "--seed 8 --out etcdconform-rerun", "isolate m0", `<rect class="leading`, "5 of 5 specs",
	} {
		g.Expect(strings.Contains(document, fact)).To(BeTrue(), "the page lacks %q", fact)
	}
}

func TestPageShowsUntrustedTextAsText(t *testing.T) {
	g := NewWithT(t)
	directory := fstest.MapFS{"evidence/watch.progress.follows-events/run-2/<img src=x>.log": {Data: []byte(markup)}}
	seen := evaluateScript[struct {
		Elements       int
		Title, Message string
	}](t, mustRenderFiles(t, newUntrustedReport(t), directory)[report.HTMLFile],
		`return {Elements: all("img, script").length, Title: document.title, Message: all(".finding pre")[0].textContent}`)
	g.Expect(seen.Elements).To(Equal(2), "only the page's script and the test's")
	g.Expect(seen.Title).To(HavePrefix("fail: "))
	g.Expect(seen.Message).To(HavePrefix(markup))
}

func TestPageFiltersFiveThousandSpecs(t *testing.T) {
	g := NewWithT(t)
	page := mustRenderFiles(t, newLargeReport(t), fstest.MapFS{})[report.HTMLFile]
	g.Expect(len(page)).To(BeNumerically("<", 8<<20))
	seen := evaluateScript[[][]string](t, page, `return [
		visible(), type("state", "failed"), type("suite", "s3"), type("search", "PRECEDES spec-152"), type("search", "nothing has this"),
	]`)
	g.Expect([]int{len(seen[0]), len(seen[1]), len(seen[2]), len(seen[4])}).To(Equal([]int{5000, 500, 50, 0}))
	g.Expect(seen[3]).To(Equal([]string{"s3.spec-1520"}))
}
