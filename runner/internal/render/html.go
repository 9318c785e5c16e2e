package render

import (
	"bytes"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io/fs"
	"strings"

	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/internal/text"
)

var (
	//go:embed page/report.html
	pageTemplate string
	//go:embed page/report.css
	pageStyle string
	//go:embed page/report.js
	pageScript string
)

// maxOpenGroups is how many groups of problems are expanded at first.
const maxOpenGroups = 5

// pageData is the input of the template.
type pageData struct {
	*report.Report
	// Problems are shown in detail: failures, then errors.
	Problems []problemView
	Known    []report.Spec

	// The template would drop a comment, and must not escape what the policy has hashed.
	Signature template.HTML
	Style     template.CSS
	Script    template.JS
	Policy    string
}

type problemView struct {
	report.Spec
	Chart *chart
	Files evidenceFiles
	// SameCause holds the other specs of its group, if this is the first. IsFollower is set for those specs.
	SameCause  []report.Spec
	IsFollower bool
	IsOpen     bool
}

func formatHTML(r *report.Report, directory fs.FS) ([]byte, error) {
	// A browser hashes these after it has changed CRLF, which a checkout on Windows may hold, to LF.
	style, script := strings.ReplaceAll(pageStyle, "\r", ""), strings.ReplaceAll(pageScript, "\r", "")
	p := pageData{
		Report: r, Known: r.ListSpecs(outcome.Known), Signature: report.Signature, Style: template.CSS(style), Script: template.JS(script),
		Policy: fmt.Sprintf("default-src 'none'; style-src %s; script-src %s", computePolicyHash(style), computePolicyHash(script)),
	}
	excerpts := excerptReader{directory: directory, remainingBytes: maxTotalExcerptBytes}
	for groupIndex, group := range report.GroupByCause(r.Problems()) {
		for i, spec := range append([]report.Spec{group.Spec}, group.Others...) {
			view := problemView{Spec: spec, Files: excerpts.listFiles(spec.Evidence), IsFollower: i > 0}
			if i == 0 {
				view.SameCause, view.IsOpen = group.Others, groupIndex < maxOpenGroups
			}
			if len(p.Problems) < maxCharts {
				view.Chart = buildChart(spec.Timeline)
			}
			p.Problems = append(p.Problems, view)
		}
	}
	layout, err := template.New(report.HTMLFile).Funcs(template.FuncMap{"truncate": text.Truncate}).Parse(pageTemplate + upgradeTemplate)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	err = layout.Execute(&out, p)
	return out.Bytes(), err
}

func computePolicyHash(source string) string {
	sum := sha256.Sum256([]byte(source))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}
