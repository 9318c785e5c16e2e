package chaos

import (
	"errors"
	"os"
	"sync"

	. "github.com/onsi/ginkgo/v2"

	"github.com/etcdconform/etcdconform/runner/env"
)

// logPipe is a named pipe for a member to log to. Its reader can be suspended, like a stalled log collector.
type logPipe struct {
	path     string
	file     *os.File
	readLock sync.Mutex
}

func newLogPipe(path string) *logPipe {
	GinkgoHelper()
	p := &logPipe{path: path}
	var err error
	if p.file, err = openPipe(path); errors.Is(err, errors.ErrUnsupported) {
		env.Skip(env.SkipPlatform, "this system has no named pipes to log to")
	} else if err != nil {
		env.AbortAsInconclusive(err.Error())
	}
	DeferCleanup(p.file.Close)
	go func() {
		buffer := make([]byte, 64<<10)
		for err := error(nil); err == nil; {
			_, err = p.file.Read(buffer)
			p.readLock.Lock()
			p.readLock.Unlock() //nolint:staticcheck // The loop only waits here while blockWrites holds the lock.
		}
	}()
	return p
}

// blockWrites makes the member's next log write block until unblock is called.
func (p *logPipe) blockWrites() (unblock func()) {
	p.readLock.Lock()
	go p.file.Write(make([]byte, 4<<20)) //nolint:errcheck // The write exceeds the capacity of the pipe, and only has to fill it.
	return p.readLock.Unlock
}
