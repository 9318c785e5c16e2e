package spec

import (
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
)

// Must returns value, and fails the spec if err is not nil.
func Must[T any](value T, err error) T {
	ginkgo.GinkgoHelper()
	gomega.Expect(err).To(gomega.Succeed())
	return value
}
