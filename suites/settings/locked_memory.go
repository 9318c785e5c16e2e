package settings

import (
	"fmt"
	"os"
	"regexp"
	"strconv"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

var lockedMemoryPattern = regexp.MustCompile(`(?m)^VmLck:\s+(\d+) kB$`)

func registerLockedMemorySpecs() {
	It("A member locks its database in memory only under --memory-mlock, also after a defragmentation", ID("settings.backend.locked-memory"), func(ctx SpecContext) {
		// etcd locks the whole file, which bbolt grows in steps of 16 MiB.
		const setting, requiredBytes, valueBytes = "memory-mlock", 40 << 20, 256 << 10
		values := settings.Values{setting: "true"}
		env.RequireSettings(values)
		env.SkipInContainers("a container does not inherit the limits of this process")
		if err := probeMemoryLock(requiredBytes); err != nil {
			env.Skip(env.SkipTarget, fmt.Sprintf("a member cannot lock %d MiB of memory: %v", requiredBytes>>20, err))
		}
		for _, src := range listSourcesForRenamedSettings() {
			s := newServer(ctx, src, setting, "max-request-bytes")
			getLockedBytes := func() (int64, error) { return readLockedBytes(s.PID()) }
			s.start(ctx, nil)
			Expect(putValueOfSize(ctx, s.Conn(), valueBytes)).To(Succeed())
			Expect(getLockedBytes()).To(BeZero(), "the locked bytes of %s", s)

			s.start(ctx, values)
			// bbolt unlocks the file for a moment when it grows.
			Eventually(ctx, getLockedBytes).Should(BeNumerically(">=", valueBytes), "the locked bytes of %s", s)
			Must(s.Client().Defragment(ctx, s.ClientURL()))
			Eventually(ctx, getLockedBytes).Should(BeNumerically(">=", valueBytes), "the locked bytes of %s after a defragmentation", s)
			Expect(s.Kill()).To(Succeed())
		}
	})
}

// readLockedBytes returns how much memory the Linux process pid has locked.
func readLockedBytes(pid int) (int64, error) {
	path := fmt.Sprintf("/proc/%d/status", pid)
	status, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	match := lockedMemoryPattern.FindSubmatch(status)
	if match == nil {
		return 0, fmt.Errorf("%s has no field VmLck", path)
	}
	kibibytes, err := strconv.ParseInt(string(match[1]), 10, 64)
	return kibibytes << 10, err
}
