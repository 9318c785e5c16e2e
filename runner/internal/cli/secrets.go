package cli

import (
	"io"
	"net/url"
	"os"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/etcdconform/etcdconform/internal/redact"
	"github.com/etcdconform/etcdconform/runner/internal/console"
	"github.com/etcdconform/etcdconform/runner/internal/text"
)

const mirrorVariable = "ETCDCONFORM_MIRROR"

// registerSecrets registers the credentials in the environment and in flags, so that no output contains them.
func registerSecrets(flags *pflag.FlagSet) {
	var secrets []string
	for _, name := range []string{mirrorVariable, "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy", "DOCKER_HOST"} {
		secrets = append(secrets, redact.ListURLSecrets(os.Getenv(name))...)
	}
	for proxy := range strings.FieldsFuncSeq(os.Getenv("GOPROXY")+" "+os.Getenv("GOSUMDB"), func(r rune) bool { return strings.ContainsRune(",| ", r) }) {
		secrets = append(secrets, redact.ListURLSecrets(proxy)...)
		// Some module proxies take a token in the path, in no fixed form.
		if parsed, err := url.Parse(proxy); err == nil && parsed.Host != "" && strings.Trim(parsed.Path, "/") != "" {
			secrets = append(secrets, parsed.Host+strings.TrimRight(parsed.EscapedPath(), "/"))
		}
	}
	if mirror := flags.Lookup("mirror"); mirror != nil {
		secrets = append(secrets, redact.ListURLSecrets(mirror.Value.String())...)
	}
	text.RegisterSecrets(secrets...)
}

// newProgressWriter returns the writer for a resolver's progress. A terminal is passed as it is, because the resolver
// draws a progress bar only on an *os.File. Any other output may be stored, and is sanitized.
func newProgressWriter(out io.Writer) io.Writer {
	if file, isFile := out.(*os.File); isFile && term.IsTerminal(int(file.Fd())) {
		return file
	}
	return sanitizingWriter{out}
}

// sanitizingWriter sanitizes the output of other packages. Each write must consist of whole lines.
type sanitizingWriter struct{ out io.Writer }

func (w sanitizingWriter) Write(lines []byte) (int, error) {
	console.Printf(w.out, "%s", lines)
	return len(lines), nil
}
