//go:build unix && !linux

package process

import (
	"os/exec"
	"strconv"
	"syscall"
)

func startChild(cmd *exec.Cmd) (*Process, error) {
	return startProcess(cmd, func(cmd *exec.Cmd) (*group, error) { return startGroup(cmd, (*exec.Cmd).Start) })
}

// startWatchdog starts a shell that kills a process group when its standard input closes, which happens when this
// process exits.
func startWatchdog(groupID int) (stop func(), err error) {
	shell := exec.Command("/bin/sh", "-c", `read _; kill -s KILL -- "-$0"`, strconv.Itoa(groupID))
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if _, err := shell.StdinPipe(); err != nil {
		return nil, err
	}
	if err := shell.Start(); err != nil {
		return nil, err
	}
	return func() {
		_ = shell.Process.Kill()
		_ = shell.Wait()
	}, nil
}
