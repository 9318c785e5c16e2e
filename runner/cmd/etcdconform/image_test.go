//go:build unix

package main

import (
	"os"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework/container/imagetest"
	"github.com/etcdconform/etcdconform/framework/etcdtest"
)

func TestImageRunsLeaveNoResources(t *testing.T) {
	u := newUserEnvironment(t)
	imagetest.Engine(t)
	image := "--etcd=image:" + imagetest.Build(t, etcdtest.Binary(t, "3.7").Path, imagetest.Official)
	u.env = append(u.env, "DOCKER_HOST="+os.Getenv("DOCKER_HOST"))
	countResources := func() int { return imagetest.CountResources(t, u.tempDirectory) }

	_, stderr := u.waitForExit(0, u.startCommand(program, buildRunArgs(2, image)...))
	u.Expect(stderr).To(BeEmpty())
	u.Expect(u.readReport(defaultOut).Subject.Origin).To(Equal("image"))
	u.Expect(countResources()).To(BeZero())

	const networksAndAMember = 3
	interrupted := u.startCommand(program, buildRunArgs(1, image, "--repeat=50", "--jobs=1")...)
	u.Eventually(countResources).Should(BeNumerically(">=", networksAndAMember))
	u.waitForExit(3, interrupted.Interrupt())
	u.Expect(countResources()).To(BeZero())

	killed, _ := u.startCluster(image, "--members=1")
	<-killed.Kill().Exited
	u.Expect(countResources()).To(Equal(networksAndAMember))
	u.runProgram(0, buildRunArgs(1)...)
	u.Expect(countResources()).To(BeZero())
	u.Expect(os.ReadDir(u.tempDirectory)).To(BeEmpty())
}

func TestAnImageWithoutAnEngineIsUnusableInput(t *testing.T) {
	u := newUserEnvironment(t)
	u.env = append(u.env, "DOCKER_HOST=unix://"+u.joinPath("none.sock"))
	_, stderr := u.waitForExit(2, u.startCommand(program, "run", "--etcd=image:127.0.0.1:1/etcd"))
	u.Expect(stderr).To(And(ContainSubstring("no container engine"), ContainSubstring("none.sock")))
}
