//go:build linux && (amd64 || arm64)

package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/etcdconform/etcdconform/internal/process"
	"github.com/etcdconform/etcdconform/internal/scratch"
)

// syncLatency is the duration of every sync. The real sync is omitted, and an instantaneous one would hide an
// acknowledgement that is sent too early.
const syncLatency = time.Millisecond

// CheckSupport returns nil if this machine can supervise a process, and otherwise the reason. The first call
// supervises a shell to find out.
var CheckSupport = sync.OnceValue(func() error {
	directory, err := scratch.New()
	if err != nil {
		return err
	}
	defer directory.Remove() //nolint:errcheck // A later run removes what is left.
	d, path := New(directory.Path), filepath.Join(directory.Path, "probe")
	p, err := d.Start(exec.Command("/bin/sh", "-c", `: >"$0"`, path), []string{path})
	if err != nil {
		return err
	}
	<-p.Done()
	if code, status := p.Status(); d.err == nil && (code != 0 || d.operationCount == 0) {
		return fmt.Errorf("a supervised shell ended with %s after %d journaled operations", status, d.operationCount)
	}
	return d.err
})

// inodeKey identifies a real file.
type inodeKey struct{ device, inode uint64 }

func getInodeKey(info fs.FileInfo) inodeKey {
	stat := info.Sys().(*syscall.Stat_t)
	return inodeKey{stat.Dev, stat.Ino}
}

// supervisor executes and journals the file system calls of one process and its descendants.
type supervisor struct {
	disk            *Disk
	listener        int
	firstDescriptor int
	// nodes holds the anchors and the linked files and directories. The disk's mutex guards it.
	nodes map[inodeKey]nodeID
	// exited is closed when the process has exited. handlers counts the receive loop and the delayed calls.
	exited   chan struct{}
	handlers sync.WaitGroup
}

// Start runs cmd as process.Start does, and journals its changes to directories, which are absolute paths.
func (d *Disk) Start(cmd *exec.Cmd, directories []string) (*Process, error) {
	s, err := d.newSupervisor(directories)
	if err != nil {
		return nil, err
	}
	stopEvent, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		s.finishSupervision()
		return nil, err
	}
	stopSupervisor := func() {
		_, _ = unix.Write(stopEvent, []byte{1, 0, 0, 0, 0, 0, 0, 0})
		s.finishSupervision()
		_ = unix.Close(stopEvent)
	}
	child, err := process.StartOnNewThread(cmd, func() error {
		listener, err := installFilter(s.firstDescriptor)
		if err == nil {
			s.listener = listener
			s.handlers.Go(func() { s.receiveCalls(stopEvent) })
		}
		return err
	})
	if err != nil {
		stopSupervisor()
		return nil, err
	}
	p := &Process{Process: child, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		<-child.Done()
		stopSupervisor()
	}()
	return p, nil
}

func (d *Disk) newSupervisor(directories []string) (*supervisor, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.running {
		return nil, errors.New("another process is using the disk")
	}
	var limit unix.Rlimit
	if err := errors.Join(d.err, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit), d.openJournal(directories)); err != nil {
		return nil, err
	}
	s := &supervisor{disk: d, listener: -1, firstDescriptor: int(min(4000, limit.Max*3/4)), nodes: map[inodeKey]nodeID{}, exited: make(chan struct{})}
	paths := d.journal.listPaths(d.journal.operations)
	for path, anchor := range d.journal.anchors {
		paths[path] = entry{node: anchor}
	}
	for path, file := range paths {
		info, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		s.nodes[getInodeKey(info)] = file.node
	}
	d.running, d.suspended = true, false
	return s, nil
}

// finishSupervision waits for the handlers, and audits the journal.
func (s *supervisor) finishSupervision() {
	close(s.exited)
	s.handlers.Wait()
	if s.listener >= 0 {
		_ = unix.Close(s.listener)
	}
	d := s.disk
	d.mu.Lock()
	defer d.mu.Unlock()
	d.running = false
	if err := d.journal.auditFiles(); err != nil {
		d.recordError(fmt.Errorf("a change bypassed the disk journal: %w", err))
	}
}

func (s *supervisor) receiveCalls(stopEvent int) {
	for {
		descriptors := []unix.PollFd{{Fd: int32(s.listener), Events: unix.POLLIN}, {Fd: int32(stopEvent), Events: unix.POLLIN}}
		if _, err := unix.Poll(descriptors, -1); err != nil {
			continue // EINTR or ENOMEM.
		}
		if descriptors[1].Revents != 0 || descriptors[0].Revents&unix.POLLHUP != 0 {
			return
		}
		// The ioctl fails if a signal has interrupted the call since the poll.
		if n := new(notification); callIoctl(s.listener, unix.SECCOMP_IOCTL_NOTIF_RECV, n) == nil {
			s.handleCall(n, nil)
		}
	}
}

// postponedCall is the state of a call whose execution was postponed.
type postponedCall struct {
	// startSequence is the journal's last sequence number when the call began.
	startSequence int
}

// handleCall executes a call, fails it, or postpones it. It never blocks on a fault. postponed is nil unless the call
// was postponed before.
func (s *supervisor) handleCall(n *notification, postponed *postponedCall) {
	d := s.disk
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.suspended {
		return
	}
	c, err := s.decodeCall(n)
	// If the caller has died, what was read from its memory and from /proc may belong to another process.
	if callIoctl(s.listener, unix.SECCOMP_IOCTL_NOTIF_ID_VALID, &n.id) != nil {
		return
	}
	if d.recordError(err); err != nil || c == nil {
		s.sendResponse(n, continueResponse)
		return
	}
	faults := slices.DeleteFunc(slices.Clone(d.faults), func(f *Fault) bool { return c.kind == 0 || !f.matchOperation(c.operation) })
	if postponed == nil && (c.kind == Sync || slices.ContainsFunc(faults, func(f *Fault) bool { return f.Latency > 0 })) {
		s.postponeCall(n, faults)
		return
	}
	if index := slices.IndexFunc(faults, func(f *Fault) bool { return f.Errno != 0 }); index >= 0 {
		faults[index].hitCount.Add(1)
		s.sendResponse(n, newResponse(0, faults[index].Errno))
		return
	}
	if postponed != nil {
		c.syncedSequence = postponed.startSequence
	}
	s.sendResponse(n, c.execute())
}

func (s *supervisor) postponeCall(n *notification, faults []*Fault) {
	state := &postponedCall{startSequence: s.disk.journal.lastSequence}
	s.handlers.Go(func() {
		for _, f := range append(faults, &Fault{Latency: syncLatency}) {
			if f.Latency == 0 {
				continue
			}
			f.hitCount.Add(1)
			select {
			case <-time.After(f.Latency):
			case <-f.removed:
			case <-s.exited:
				return
			}
		}
		s.handleCall(n, state)
	})
}

func (s *supervisor) sendResponse(n *notification, r response) {
	r.id = n.id
	_ = callIoctl(s.listener, unix.SECCOMP_IOCTL_NOTIF_SEND, &r) // It fails only if the caller has died.
}

// transferDescriptor opens a descriptor with openLocal and moves it into the caller, at the first free number from
// minimum or firstDescriptor.
func (s *supervisor) transferDescriptor(n *notification, minimum int, closeOnExec bool, openLocal func() (int, error)) response {
	// A copy in this process, or in a child that it is forking, would keep the caller's file locks held.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	local, err := openLocal()
	if err != nil {
		return newResponse(0, err)
	}
	defer unix.Close(local)
	target := max(minimum, s.firstDescriptor)
	for ; ; target++ {
		if _, err := os.Lstat(n.getDescriptorPath(target)); err != nil {
			break
		}
	}
	var limit unix.Rlimit
	if unix.Prlimit(int(n.threadID), unix.RLIMIT_NOFILE, nil, &limit) == nil && limit.Cur <= uint64(target) {
		limit.Cur = limit.Max
		_ = unix.Prlimit(int(n.threadID), unix.RLIMIT_NOFILE, &limit, nil) // The ioctl reports a limit that is still too low.
	}
	request := addDescriptorRequest{id: n.id, flags: unix.SECCOMP_ADDFD_FLAG_SETFD, source: uint32(local), target: uint32(target)}
	if closeOnExec {
		request.targetFlags = unix.O_CLOEXEC
	}
	err = callIoctl(s.listener, unix.SECCOMP_IOCTL_NOTIF_ADDFD, &request)
	if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ESRCH) { // Those mean that the caller has died.
		s.disk.recordError(fmt.Errorf("installing descriptor %d in the supervised process: %w", target, err))
	}
	return newResponse(target, err)
}
