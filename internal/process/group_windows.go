package process

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

// group is a job object that kills its processes when its last handle closes.
type group struct {
	id           uint32
	job, process windows.Handle
}

// killCode is the exit code of a killed process. DecodeSignal maps it to SIGKILL.
const killCode = 137

var (
	ntdll          = windows.NewLazySystemDLL("ntdll.dll")
	suspendProcess = ntdll.NewProc("NtSuspendProcess")
	resumeProcess  = ntdll.NewProc("NtResumeProcess")
)

func startChild(cmd *exec.Cmd) (*Process, error) { return startProcess(cmd, startGroup) }

func startGroup(cmd *exec.Cmd) (*group, error) {
	// The child stays suspended until it is in the job, so that no descendant escapes.
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NEW_PROCESS_GROUP | windows.CREATE_SUSPENDED}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	g := &group{id: uint32(cmd.Process.Pid)}
	if err := g.assignToJob(); err != nil {
		g.release()
		return nil, errors.Join(err, cmd.Process.Kill(), cmd.Wait())
	}
	return g, nil
}

func (g *group) assignToJob() (err error) {
	if g.job, err = windows.CreateJobObject(nil, nil); err != nil {
		return err
	}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	if _, err = windows.SetInformationJobObject(g.job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits))); err != nil {
		return err
	}
	const access = windows.PROCESS_SET_QUOTA | windows.PROCESS_TERMINATE | windows.PROCESS_SUSPEND_RESUME
	if g.process, err = windows.OpenProcess(access, false, g.id); err != nil {
		return err
	}
	if err = windows.AssignProcessToJobObject(g.job, g.process); err != nil {
		return err
	}
	return g.resume()
}

func (g *group) terminate() error {
	return windows.GenerateConsoleCtrlEvent(windows.CTRL_BREAK_EVENT, g.id)
}

func (g *group) sendSignal(signal syscall.Signal) error {
	if signal == syscall.SIGKILL {
		return g.kill()
	}
	return g.terminate()
}

func (g *group) kill() error   { return windows.TerminateJobObject(g.job, killCode) }
func (g *group) pause() error  { return g.callProcedure(suspendProcess) }
func (g *group) resume() error { return g.callProcedure(resumeProcess) }

func (g *group) callProcedure(proc *windows.LazyProc) error {
	if status, _, _ := proc.Call(uintptr(g.process)); status != 0 {
		return windows.NTStatus(status)
	}
	return nil
}

func (g *group) release() {
	_ = windows.CloseHandle(g.process)
	_ = windows.CloseHandle(g.job)
}

// getExitSignal maps the exit code that terminate causes to SIGTERM.
func getExitSignal(state *os.ProcessState) syscall.Signal {
	if windows.NTStatus(state.ExitCode()) == windows.STATUS_CONTROL_C_EXIT {
		return syscall.SIGTERM
	}
	return 0
}

// CheckPauseSupport returns nil if Process.Pause works on this machine. It uses an undocumented system call.
func CheckPauseSupport() error { return suspendProcess.Find() }

// terminateLeader equals terminate, because on Windows a child is in its own group from its creation.
func (g *group) terminateLeader() error { return g.terminate() }
