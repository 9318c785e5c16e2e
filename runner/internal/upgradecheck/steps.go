package upgradecheck

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"time"

	"github.com/onsi/ginkgo/v2"

	"github.com/etcdconform/etcdconform/runner/internal/report"
)

// stepRecord is a line of a step log. A step has one line when it begins, and one when it has finished.
type stepRecord struct {
	report.Step
	// Prerequisite is the id of the spec that checks this step, if the step is only preparation.
	Prerequisite string
	// Stage is the index of the stage that the cluster was last told to upgrade to.
	Stage int
}

// stepLog is the file through which a spec's process tells the main process of its steps.
type stepLog struct {
	path string
	// prerequisite, if not empty, marks the steps that follow as preparation.
	prerequisite string
	stage        int
}

func (p *Plan) getStepLogPath(id string) string { return filepath.Join(p.Directory, id+".steps") }

// runStep runs and times a step. A failure ends the spec inside body.
func (l *stepLog) runStep(name string, body func()) {
	ginkgo.By(name)
	record := stepRecord{report.Step{Name: name, IsPreparation: l.prerequisite != "", IsUnfinished: true}, l.prerequisite, l.stage}
	l.appendRecord(record)
	start := time.Now()
	body()
	record.IsUnfinished, record.Seconds = false, time.Since(start).Round(time.Millisecond).Seconds()
	l.appendRecord(record)
}

func (l *stepLog) appendRecord(record stepRecord) {
	file, err := os.OpenFile(l.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	abortOnError(err)
	defer file.Close()
	abortOnError(json.NewEncoder(file).Encode(record))
}

// readSteps returns the steps that have begun. It ignores a line that is still being written.
func readSteps(path string) (steps []stepRecord) {
	content, _ := os.ReadFile(path) // There is no file before the first step.
	for line := range bytes.Lines(content) {
		var record stepRecord
		if json.Unmarshal(line, &record) != nil {
			break
		}
		if !record.IsUnfinished && len(steps) > 0 {
			steps = steps[:len(steps)-1]
		}
		steps = append(steps, record)
	}
	return steps
}
