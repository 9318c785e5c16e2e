//go:build linux && (amd64 || arm64)

package disk

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/etcdconform/etcdconform/internal/process"
)

const roleVariable = "DISK_TEST_ROLE"

func TestMain(m *testing.M) {
	switch os.Getenv(roleVariable) {
	case "child":
		executeCommands()
	case "harness":
		superviseSleeper()
	default:
		os.Exit(m.Run())
	}
}

// executeCommands executes each line of standard input, and prints its error. A line is a verb, a path, and an
// argument. The prefix "&" executes a line in the background.
func executeCommands() {
	files := map[string]*os.File{}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		words := append(strings.Fields(lines.Text()), "")
		verb, path, argument := words[0], words[1], words[2]
		var err error
		switch file := files[path]; verb {
		case "mkdir":
			err = os.Mkdir(path, 0o700)
		case "open":
			flags := map[string]int{"append": os.O_APPEND, "dsync": unix.O_DSYNC, "truncate": os.O_TRUNC}[argument]
			files[path], err = os.OpenFile(path, os.O_RDWR|os.O_CREATE|flags, 0o600)
		case "dup":
			var descriptor int
			descriptor, err = unix.Dup(int(file.Fd()))
			files[argument] = os.NewFile(uintptr(descriptor), argument)
		case "write":
			_, err = file.WriteString(argument)
		case "pwrite":
			_, err = file.WriteAt([]byte(argument), 1)
		case "writev":
			_, err = unix.Writev(int(file.Fd()), [][]byte{[]byte(argument)})
		case "fallocate":
			err = unix.Fallocate(int(file.Fd()), 0, 0, 5)
		case "copy":
			if _, err = files[argument].Seek(0, io.SeekStart); err == nil {
				_, err = io.Copy(file, files[argument])
			}
		case "extend":
			err = file.Truncate(64 << 20)
		case "lock":
			err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		case "close":
			err = file.Close()
		case "sync":
			err = file.Sync()
		case "&sync":
			go func() { fmt.Println(file.Sync()) }()
			continue
		case "rename":
			err = os.Rename(path, argument)
		case "remove":
			err = os.RemoveAll(path)
		}
		fmt.Println(err)
	}
}

// superviseSleeper starts a supervised shell with a child. They and this process hold standard output open.
func superviseSleeper() {
	cmd := exec.Command("/bin/sh", "-c", "sleep 100 & echo started; wait")
	cmd.Stdout = os.Stdout
	p, err := New(os.Args[1]).Start(cmd, []string{filepath.Join(os.Args[1], "data")})
	if err != nil {
		panic(err)
	}
	<-p.Done()
}

// childFixture is a disk with the directories "data" and "log/wal", and a child process that executes commands.
type childFixture struct {
	*Disk
	t       *testing.T
	root    string
	process *Process
	input   io.Writer
	output  *bufio.Scanner
}

func newChildFixture(t *testing.T) *childFixture {
	if err := CheckSupport(); err != nil {
		t.Skip(err)
	}
	f := &childFixture{Disk: New(t.TempDir()), t: t, root: t.TempDir()}
	require.NoError(t, os.Mkdir(filepath.Join(f.root, "data"), 0o700))
	f.startChild()
	t.Cleanup(f.killChild)
	return f
}

func (f *childFixture) listDirectories() []string {
	return []string{filepath.Join(f.root, "data"), filepath.Join(f.root, "log", "wal")}
}

func (f *childFixture) startChild() {
	executable, err := os.Executable()
	require.NoError(f.t, err)
	cmd := exec.Command(executable)
	cmd.Dir, cmd.Env = f.root, append(os.Environ(), roleVariable+"=child")
	f.input, err = cmd.StdinPipe()
	require.NoError(f.t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(f.t, err)
	f.output = bufio.NewScanner(output)
	f.process, err = f.Start(cmd, f.listDirectories())
	require.NoError(f.t, err)
}

func (f *childFixture) killChild() {
	require.NoError(f.t, f.process.Kill())
	<-f.process.Done()
}

func (f *childFixture) readResult() string {
	require.True(f.t, f.output.Scan())
	return f.output.Text()
}

// runScript executes commands that are separated by semicolons and must succeed.
func (f *childFixture) runScript(script string) {
	for command := range strings.SplitSeq(script, ";") {
		fmt.Fprintln(f.input, command)
		require.Equal(f.t, "<nil>", f.readResult(), command)
	}
}

func (f *childFixture) powerOffAndReadFiles() map[string]string {
	f.Suspend()
	f.killChild()
	_, err := f.PowerOff(Model{})
	require.NoError(f.t, err)
	return readFiles(f.t, f.root)
}

func TestPowerOffKeepsOnlySyncedWrites(t *testing.T) {
	type files = map[string]string
	for name, test := range map[string]struct {
		script   string
		expected files
	}{
		"write":       {"write data/a two; sync data/a; write data/a lost", files{"data/a": "onetwo"}},
		"pwrite":      {"pwrite data/a X; write data/a two; sync data/a; pwrite data/a lost", files{"data/a": "oXetwo"}},
		"O_APPEND":    {"open data/a append; write data/a two; write data/a 3; sync data/a; write data/a lost", files{"data/a": "onetwo3"}},
		"O_DSYNC":     {"open data/a dsync; write data/a X", files{"data/a": "Xne"}},
		"O_TRUNC":     {"open data/a truncate; write data/a X; sync data/a", files{"data/a": "X"}},
		"fallocate":   {"fallocate data/a; sync data/a", files{"data/a": "one\x00\x00"}},
		"replacement": {"open data/b; write data/b two; rename data/b data/a; write data/a old; sync data/b", files{"data/a": "two"}},
		"removal":     {"mkdir data/d; open data/d/b; sync data/d/b; remove data/d; sync data/a; remove data/a", files{"data/a": "one"}},
		"copy":        {"open data/b; copy data/b data/a; copy data/b data/a; sync data/b; copy data/b data/a", files{"data/a": "one", "data/b": "oneone"}},
		"file lock":   {"lock data/a; close data/a; open data/a; lock data/a", files{"data/a": "one"}},
		"other files": {"open log/b; write log/b kept", files{"data/a": "one", "log/b": "kept"}},
		"WAL directory": {
			"mkdir log/wal.tmp; open log/wal.tmp/0.wal; rename log/wal.tmp log/wal; write log/wal.tmp/0.wal two; sync log/wal.tmp/0.wal; write log/wal.tmp/0.wal lost",
			files{"data/a": "one", "log/wal/0.wal": "two"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newChildFixture(t)
			f.runScript("open data/a; write data/a one; sync data/a;" + test.script)
			require.Equal(t, test.expected, f.powerOffAndReadFiles())
		})
	}
}

func TestCopyOfASparseFileTakesFewOperations(t *testing.T) {
	f := newChildFixture(t)
	f.runScript("open data/a; write data/a one; extend data/a; open data/b; copy data/b data/a")
	f.killChild()
	require.NoError(t, f.Err())
	require.Less(t, f.operationCount, 10)
}

func TestDuplicateDescriptorIsJournaled(t *testing.T) {
	f := newChildFixture(t)
	f.runScript("open data/a; dup data/a copy; write data/a one; write copy two; write data/a 3; sync copy; write copy lost")
	f.killChild()
	if _, err := unix.PidfdGetfd(-1, 0, 0); errors.Is(err, unix.EPERM) {
		require.ErrorContains(t, f.Err(), "bypassed the disk journal")
		return
	}
	require.Equal(t, map[string]string{"data/a": "onetwo3"}, f.powerOffAndReadFiles())
}

func TestUnsyncedWritesOutliveTheProcessButNotAnEdit(t *testing.T) {
	f := newChildFixture(t)
	f.runScript("open data/a; write data/a one; sync data/a; write data/a lost")
	f.killChild()
	f.startChild()
	require.Equal(t, map[string]string{"data/a": "onelost"}, readFiles(t, f.root))
	require.Equal(t, map[string]string{"data/a": "one"}, f.powerOffAndReadFiles())

	f.startChild()
	f.runScript("open data/a; write data/a lost")
	f.killChild()
	require.NoError(t, os.WriteFile(filepath.Join(f.root, "data", "a"), []byte("edited"), 0o600))
	f.startChild()
	f.runScript("open data/a; write data/a lost")
	require.Equal(t, map[string]string{"data/a": "edited"}, f.powerOffAndReadFiles())
}

func TestChangeOutsideTheJournalIsAnError(t *testing.T) {
	for script, expected := range map[string]string{
		"open data/a; writev data/a one": "bypassed the disk journal",
		"open data/a; open 0.wal":        "outside the journaled directories",
		"open log/a":                     "no file operation",
	} {
		f := newChildFixture(t)
		f.runScript(script)
		f.killChild()
		_, err := f.PowerOff(Model{})
		require.ErrorContains(t, err, expected)
	}
}

func TestErrorFaultFailsOnlySelectedOperations(t *testing.T) {
	f := newChildFixture(t)
	fault := &Fault{Selector: Selector{Write, Database}, Errno: syscall.ENOSPC}
	f.AddFault(fault)
	f.runScript("open data/db.tmp; write data/db.tmp one; rename data/db.tmp data/db; sync data/db.tmp")
	require.Zero(t, fault.HitCount())
	fmt.Fprintln(f.input, "write data/db.tmp refused")
	require.Contains(t, f.readResult(), "no space left on device")
	require.Equal(t, 1, fault.HitCount())
	require.True(t, f.RemoveFault(fault))
	require.False(t, f.RemoveFault(fault))
	f.runScript("write data/db.tmp two; sync data/db.tmp")
	require.Equal(t, map[string]string{"data/db": "onetwo"}, f.powerOffAndReadFiles())
}

func TestDelayedSyncCoversOnlyEarlierWrites(t *testing.T) {
	f := newChildFixture(t)
	fault := &Fault{Operations: Sync, Latency: time.Hour}
	f.AddFault(fault)
	f.runScript("open data/a; write data/a one")
	fmt.Fprintln(f.input, "&sync data/a")
	require.Eventually(t, func() bool { return fault.HitCount() == 1 }, time.Minute, time.Millisecond)
	f.runScript("write data/a lost")
	f.RemoveFault(fault)
	require.Equal(t, "<nil>", f.readResult())
	require.Equal(t, map[string]string{"data/a": "one"}, f.powerOffAndReadFiles())
}

func TestRecordingSpansProcessesAndYieldsEachImage(t *testing.T) {
	f := newChildFixture(t)
	f.runScript("open data/db; write data/db 1; sync data/db; write data/db 2")
	recording, err := f.StartRecording(f.listDirectories())
	require.NoError(t, err)
	f.runScript("sync data/db")
	f.killChild()
	f.startChild()
	f.runScript("open data/db append; write data/db 3")
	f.killChild()
	require.NoError(t, recording.Stop())
	var actual []string
	for _, point := range recording.ListCrashPoints(1, 0) {
		require.NoError(t, f.LoadCrashPoint(point))
		actual = append(actual, readFiles(t, f.root)["data/db"]+": "+point.String())
	}
	require.Equal(t, []string{
		"1: crash before sync 1 of the database (position 1; unsynced writes lost)",
		"12: crash before write 1 of the database (position 2; unsynced writes kept)",
		"123: crash after the last operation (position 3; unsynced writes kept)",
		"12: crash after the last operation (position 3; unsynced writes lost)",
	}, actual)
}

func TestFailedStartReleasesTheDiskAndTheFilteredThread(t *testing.T) {
	f := newChildFixture(t)
	f.killChild()
	_, err := f.Start(exec.Command(filepath.Join(f.root, "absent")), f.listDirectories())
	require.ErrorIs(t, err, os.ErrNotExist)
	f.startChild()
	f.killChild()
	require.Eventually(t, func() bool {
		paths, _ := filepath.Glob("/proc/self/task/*/status")
		filterCounts := map[string]bool{}
		for _, path := range paths {
			status, _ := os.ReadFile(path)
			_, rest, _ := strings.Cut(string(status), "Seccomp_filters:")
			count, _, _ := strings.Cut(rest, "\n")
			filterCounts[count] = true
		}
		return len(filterCounts) == 1
	}, time.Minute, time.Millisecond, "a thread still has the filter")
}

func TestNothingOutlivesAKilledHarness(t *testing.T) {
	if err := CheckSupport(); err != nil {
		t.Skip(err)
	}
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	defer reader.Close()
	cmd := exec.Command(os.Args[0], t.TempDir())
	cmd.Env, cmd.Stdout = append(os.Environ(), roleVariable+"=harness"), writer
	harness, err := process.Start(cmd)
	require.NoError(t, errors.Join(err, writer.Close(), reader.SetDeadline(time.Now().Add(time.Minute))))
	output := bufio.NewScanner(reader)
	require.True(t, output.Scan())
	require.NoError(t, harness.Kill())
	require.False(t, output.Scan())
	require.NoError(t, output.Err(), "a process still holds the pipe open")
}
