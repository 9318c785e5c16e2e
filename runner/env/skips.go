package env

import (
	"fmt"
	"strings"

	"github.com/onsi/ginkgo/v2"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/session"
)

// SkipReason says why a spec does not apply. The report shows it as skipReason.
type SkipReason = outcome.SkipReason

// The reasons for Skip. A subject that lacks what its minor must have is a failure, not a skip.
const (
	// SkipVersion means that the subject's minor has no such feature. It does not affect the verdict.
	SkipVersion = outcome.SkipVersion
	// SkipTarget means that this kind of subject cannot do it. The verdict says what was left out.
	SkipTarget = outcome.SkipTarget
	// SkipPlatform means that this machine cannot do it. It makes the release profile incomplete.
	SkipPlatform = outcome.SkipPlatform
)

// Skip ends the spec with the state `skipped`. Ginkgo's own Skip has the reason SkipTarget.
func Skip(reason SkipReason, message string) {
	session.Current().SetSkipReason(reason)
	ginkgo.Skip(message, 1)
}

// SkipUnlessSupported skips the spec if the subject's minor is older than the feature.
func SkipUnlessSupported(feature fixtures.Feature) {
	if version := BinaryUnderTest().Version; version.Major != 0 && !version.Has(feature) {
		Skip(SkipVersion, formatMissingFeature(feature))
	}
}

func formatMissingFeature(feature fixtures.Feature) string {
	return fmt.Sprintf("etcd %s lacks %s, which every release has from 3.%d on", BinaryUnderTest().Version, feature.Name, feature.Minor)
}

// RequireFeature ends the spec if present is false. That is a skip on an older minor, in which only some patch
// releases have the feature, and a failure on any other.
func RequireFeature(present bool, feature fixtures.Feature) {
	ginkgo.GinkgoHelper()
	if !present {
		SkipUnlessSupported(feature)
		ginkgo.Fail(formatMissingFeature(feature))
	}
}

// RequireSettings is RequireFeature for settings that patch releases of 3.5 added. It asks the subject for them.
func RequireSettings(values settings.Values) {
	ginkgo.GinkgoHelper()
	feature := fixtures.BackportedSettings
	feature.Name = strings.Join(values.TranslateForVersion(BinaryUnderTest().Version).Flags(), " ")
	RequireFeature(AcceptsSettings(BinaryUnderTest(), values), feature)
}

// SkipInContainers skips the spec with this message if members run as containers.
func SkipInContainers(message string) {
	if session.Current().Job.InContainers() {
		Skip(SkipTarget, message)
	}
}
