//go:build linux && (amd64 || arm64)

package disk

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// buildFilter returns the BPF program. It reports write(2) only for descriptors from firstDescriptor, where the
// supervisor puts journaled files, so that writes to sockets and pipes cost nothing.
func buildFilter(firstDescriptor uint32) []unix.SockFilter {
	// Offsets in struct seccomp_data. Both architectures are little-endian, so an argument begins with its low half.
	const numberOffset, architectureOffset, argumentsOffset = 0, 4, 16
	loadWord := func(offset uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
	}
	skipUnless := func(comparison uint16, operand uint32, count int) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | comparison, K: operand, Jf: uint8(count)}
	}
	allow := unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW}
	notify := unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_USER_NOTIF}

	rules := []unix.SockFilter{loadWord(numberOffset)}
	addRule := func(numbers []uint32, body ...unix.SockFilter) {
		for _, number := range numbers {
			rules = append(append(rules, skipUnless(unix.BPF_JEQ, number, len(body))), body...)
		}
	}
	addRule([]uint32{unix.SYS_WRITE, unix.SYS_DUP, unix.SYS_FCNTL},
		loadWord(argumentsOffset), skipUnless(unix.BPF_JGE, firstDescriptor, 1), notify, allow)
	addRule([]uint32{unix.SYS_OPENAT},
		loadWord(argumentsOffset+2*8), skipUnless(unix.BPF_JSET, unix.O_WRONLY|unix.O_RDWR|unix.O_CREAT, 1), notify, allow)
	addRule([]uint32{
		unix.SYS_PWRITE64, unix.SYS_FSYNC, unix.SYS_FDATASYNC, unix.SYS_FTRUNCATE, unix.SYS_FALLOCATE,
		unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2, unix.SYS_UNLINKAT, unix.SYS_MKDIRAT, unix.SYS_COPY_FILE_RANGE,
	}, notify)

	architecture := uint32(unix.AUDIT_ARCH_X86_64)
	if runtime.GOARCH == "arm64" {
		architecture = unix.AUDIT_ARCH_AARCH64
	}
	program := []unix.SockFilter{loadWord(architectureOffset), skipUnless(unix.BPF_JEQ, architecture, len(rules))}
	return append(append(program, rules...), allow)
}

// installFilter filters the calling thread and the processes that it starts, and returns the listener's descriptor.
func installFilter(firstDescriptor int) (listener int, err error) {
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return 0, fmt.Errorf("setting no_new_privs: %w", err)
	}
	// Without WAIT_KILLABLE_RECV, a signal would restart a call that the supervisor has already executed.
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV | unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW
	filter := buildFilter(uint32(firstDescriptor))
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	descriptor, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return 0, fmt.Errorf("installing a seccomp listener, which needs Linux 5.19 and no other listener: %w", errno)
	}
	// Linux 6.6 and later then switch directly between the caller and the supervisor.
	_ = unix.IoctlSetInt(int(descriptor), unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	return int(descriptor), nil
}

// notification is struct seccomp_notif: a system call that waits for a response.
type notification struct {
	id        uint64
	threadID  uint32
	_         uint32
	number    int32
	_         uint32
	_         uint64
	arguments [6]uint64
}

// response is struct seccomp_notif_resp.
type response struct {
	id            uint64
	value         int64
	negativeErrno int32
	flags         uint32
}

// continueResponse makes the kernel execute the call.
var continueResponse = response{flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}

// newResponse returns value to the caller, or the errno in err.
func newResponse(value int, err error) response {
	if err == nil {
		return response{value: int64(value)}
	}
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok {
		errno = unix.EIO
	}
	return response{negativeErrno: -int32(errno)}
}

// addDescriptorRequest is struct seccomp_notif_addfd.
type addDescriptorRequest struct {
	id                                 uint64
	flags, source, target, targetFlags uint32
}

func callIoctl[Argument any](listener int, request uintptr, argument *Argument) error {
	for {
		switch _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(listener), request, uintptr(unsafe.Pointer(argument))); errno {
		case 0:
			return nil
		case unix.EINTR:
		default:
			return errno
		}
	}
}

// getProcPath returns the path of an entry in the caller's directory under /proc.
func (n *notification) getProcPath(name string) string {
	return "/proc/" + strconv.Itoa(int(n.threadID)) + "/" + name
}

func (n *notification) getDescriptorPath(descriptor int) string {
	return n.getProcPath("fd/" + strconv.Itoa(descriptor))
}

// readProcFields parses the integers with these names in one of the caller's "name: value" files under /proc.
func (n *notification) readProcFields(file string, names ...string) ([]int64, error) {
	content, err := os.ReadFile(n.getProcPath(file))
	values := make([]int64, len(names))
	for i := 0; i < len(names) && err == nil; i++ {
		_, rest, _ := strings.Cut("\n"+string(content), "\n"+names[i]+":\t")
		value, _, _ := strings.Cut(rest, "\n")
		values[i], err = strconv.ParseInt(value, 0, 64)
	}
	return values, err
}

// readMemory reads up to size bytes of the caller's memory. It returns fewer if the mapping ends earlier.
func (n *notification) readMemory(address uint64, size int) ([]byte, error) {
	data := make([]byte, size)
	count, err := unix.ProcessVMReadv(int(n.threadID),
		[]unix.Iovec{{Base: &data[0], Len: uint64(size)}}, []unix.RemoteIovec{{Base: uintptr(address), Len: size}}, 0)
	if err != nil {
		return nil, fmt.Errorf("reading the memory of the supervised process, which kernel.yama.ptrace_scope above 1 forbids: %w", err)
	}
	return data[:count], nil
}

// readPath returns a path, valid in this process, for the directory descriptor and path at arguments[index:].
func (n *notification) readPath(index int) (string, error) {
	data, err := n.readMemory(n.arguments[index+1], unix.PathMax)
	path, _, _ := bytes.Cut(data, []byte{0})
	switch directory := int(int32(n.arguments[index])); {
	case bytes.HasPrefix(path, []byte("/")):
		return string(path), err
	case directory == unix.AT_FDCWD:
		return n.getProcPath("cwd/" + string(path)), err
	default:
		return n.getDescriptorPath(directory) + "/" + string(path), err
	}
}

// findData returns the offset of the first byte from offset on that is not in a hole, or size if there is none.
func findData(file *os.File, offset, size int64) int64 {
	next, err := file.Seek(offset, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return size
	}
	return max(next, offset)
}
