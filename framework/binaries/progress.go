package binaries

import (
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// progressMu lets goroutines that resolve at once share a writer.
var progressMu sync.Mutex

func (r Resolver) logProgress(format string, args ...any) {
	if r.Progress == nil {
		return
	}
	progressMu.Lock()
	defer progressMu.Unlock()
	fmt.Fprintf(r.Progress, format+"\n", args...)
}

type progressUnit int

const (
	unitSteps progressUnit = iota
	unitBytes
)

// progressTask reports a long operation: as a bar on a terminal, and otherwise as a line every 10 seconds.
type progressTask struct {
	resolver               Resolver
	title                  string
	unit                   progressUnit
	bar                    *progressbar.ProgressBar
	done                   int64
	startTime, lastLogTime time.Time
}

// startTask takes a total of -1 if that is not known.
func (r Resolver) startTask(title string, u progressUnit, total int64) *progressTask {
	t := &progressTask{resolver: r, title: title, unit: u, startTime: time.Now(), lastLogTime: time.Now()}
	r.logProgress("%s", title)
	if file, ok := r.Progress.(*os.File); ok && term.IsTerminal(int(file.Fd())) && total != 0 {
		t.bar = progressbar.NewOptions64(total,
			progressbar.OptionSetWriter(file),
			progressbar.OptionShowBytes(u == unitBytes),
			progressbar.OptionShowCount(),
			progressbar.OptionSetWidth(24),
			progressbar.OptionThrottle(100*time.Millisecond),
			progressbar.OptionSetSpinnerChangeInterval(0),
			progressbar.OptionClearOnFinish())
	}
	return t
}

func (t *progressTask) advance(n int) {
	t.done += int64(n)
	switch {
	case t.bar != nil:
		_ = t.bar.Add(n)
	case time.Since(t.lastLogTime) >= 10*time.Second:
		t.lastLogTime = time.Now()
		amount := fmt.Sprintf("%d modules and packages", t.done)
		if t.unit == unitBytes {
			amount = humanize.IBytes(uint64(t.done))
		}
		t.resolver.logProgress("%s: %s so far", t.title, amount)
	}
}

func (t *progressTask) finish(err error) {
	if t.bar != nil {
		_ = t.bar.Finish()
	}
	if err == nil {
		t.resolver.logProgress("%s: done in %.1f s", t.title, time.Since(t.startTime).Seconds())
	}
}
