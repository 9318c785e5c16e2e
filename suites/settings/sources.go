package settings

import (
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"sigs.k8s.io/yaml"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// source is a way to pass settings to etcd.
type source struct {
	description string
	style       framework.Style
	// hasExperimentalNames selects the names that the settings had before feature gates existed.
	hasExperimentalNames bool
}

var (
	fromFlags             = source{description: "flags", style: framework.Flags}
	fromVariables         = source{description: "variables", style: framework.Variables}
	fromFile              = source{description: "a file", style: framework.ConfigFile}
	fromExperimentalFlags = source{description: "experimental flags", style: framework.Flags, hasExperimentalNames: true}

	// flagsAndFile holds the sources that etcd parses with separate code and separate defaults. A variable sets its flag.
	flagsAndFile = []source{fromFlags, fromFile}
	allSources   = []source{fromFlags, fromFile, fromVariables}
)

// acceptsBothNames reports whether the subject accepts settings under both their experimental and their final names.
func acceptsBothNames() bool {
	version := env.BinaryUnderTest().Version
	return version.Has(fixtures.FeatureGates) && !version.Has(fixtures.GraduatedFlagsOnly)
}

// listSourcesForRenamedSettings is flagsAndFile for a setting that has, or had, an experimental name.
func listSourcesForRenamedSettings() []source {
	if acceptsBothNames() {
		return append(slices.Clone(flagsAndFile), fromExperimentalFlags)
	}
	return flagsAndFile
}

// hasFlagDefaults reports whether a setting that src leaves out always has the default of its flag.
func (src source) hasFlagDefaults() bool {
	return src != fromFile || env.BinaryUnderTest().Version.Has(fixtures.FlagDefaultsInFiles)
}

func (src source) translateNames(values settings.Values) settings.Values {
	if src.hasExperimentalNames {
		return values.TranslateForVersion(binaries.Version{Major: 3, Minor: fixtures.FeatureGates.Minor - 1})
	}
	return values
}

func registerSourceSpecs() {
	Describe("A member", func() {
		It("reads the YAML file that ETCD_CONFIG_FILE names, and ignores variables that are no setting", ID("settings.sources.special-variables"), func(ctx SpecContext) {
			s := newServer(ctx, fromFlags, "max-txn-ops")
			s.configure(settings.Values{"max-txn-ops": "1"})
			path := s.writeFile("yaml", Must(yaml.JSONToYAML(Must(s.EffectiveSettings().FormatConfigFile()))))
			for _, invocation := range []framework.Invocation{
				{Env: []string{"ETCD_CONFIG_FILE=" + path}},
				// Container images set ETCD_VERSION, which must not be taken for --version.
				{Args: s.EffectiveSettings().Flags(), Env: []string{"ETCD_VERSION=3.0.0", "ETCD_NO_SUCH_SETTING=1"}},
			} {
				By("starting with " + strings.Join(invocation.Env, " "))
				Expect(s.Kill()).To(Succeed())
				s.Invocation = &invocation
				Expect(s.cluster.StartAll(ctx)).To(Succeed())
				Expect(GetError(s.Client().Txn(ctx).Then(clientv3.OpGet("a"), clientv3.OpGet("b")).Commit())).To(FailWith(rpctypes.ErrTooManyOps))
			}
		})
	})
}
