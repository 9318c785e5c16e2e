package settings

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// failingValues make a member exit after it has parsed its settings, and before it listens, with failingValuesMessage.
var failingValues = settings.Values{"heartbeat-interval": "0"}

const failingValuesMessage = "heartbeat-interval must be >0"

var (
	undefinedFlagPattern = regexp.MustCompile(`flag provided but not defined: -(\S+)`)
	invalidValuePattern  = regexp.MustCompile(`invalid (?:boolean )?value .* for (?:flag )?-([a-z0-9-]+):`)

	// codeByUndefinedFlag has the flags that the help of a release documents in error, with the code of the known defect.
	codeByUndefinedFlag = map[string]string{
		"discovery": removedFlagInHelpCode, "discovery-proxy": removedFlagInHelpCode, "experimental-snapshot-catch-up-entries": misspelledFlagInHelpCode,
	}
	// flagsWithoutKey have no key in a configuration file.
	flagsWithoutKey = []string{"client-crl-file", "peer-crl-file", "raft-read-timeout", "raft-write-timeout", "discovery-fallback", "experimental-peer-skip-client-san-verification"}
)

func registerHelpSpecs() {
	Describe("A member", func() {
		It("accepts each flag that --help documents", ID("settings.help.flags"), func(ctx SpecContext) {
			s := newServer(ctx, fromFlags)
			values := s.readDocumentedDefaults(ctx)
			for name, value := range values {
				values[name] = cmp.Or(value, "0") // 0 is valid for most types.
			}
			maps.Copy(values, s.EffectiveSettings())
			maps.Copy(values, failingValues)
			// Parsing ends at the first error, so each run removes one flag.
			for {
				exitCode, output := s.runUntilExit(ctx, append(values.Flags(), "--version")...)
				if exitCode == 0 {
					break
				}
				match := invalidValuePattern.FindStringSubmatch(output)
				if match == nil {
					match = undefinedFlagPattern.FindStringSubmatch(output)
					Expect(match).NotTo(BeNil(), "%s exited with code %d on --version, and printed: %s", s.Member, exitCode, output)
					err := fmt.Errorf("the help of %s documents --%s, but the flag is not defined", s.Member, match[1])
					if code, isKnown := codeByUndefinedFlag[match[1]]; isKnown {
						err = NewViolation(code, err)
					}
					env.RecordFinding(err)
				}
				Expect(values).To(HaveKey(match[1]), "the flags that %s received", s.Member)
				delete(values, match[1])
			}
		})

		It("reads each flag that --help documents from a configuration file too, and checks its type", ID("settings.help.file-keys"), ReleaseOnly, func(ctx SpecContext) {
			const placeholder = "placeholder"
			s := newServer(ctx, fromFile, "log-level")
			s.configure(failingValues)
			for _, name := range slices.Sorted(maps.Keys(s.readDocumentedDefaults(ctx))) {
				// 3.5 reads the keys of the v2 proxy after its validation.
				if slices.Contains(flagsWithoutKey, name) || codeByUndefinedFlag[name] != "" || strings.HasPrefix(name, "proxy") {
					continue
				}
				values := s.EffectiveSettings()
				values[name] = placeholder
				// No setting is a list of lists. etcd ignores an unknown key, and then exits on failingValues.
				content := bytes.Replace(Must(values.FormatConfigFile()), []byte(`"`+placeholder+`"`), []byte("[[]]"), 1)
				exitCode, output := s.runUntilExit(ctx, "--config-file="+s.writeFile("json", content))
				if exitCode == 0 || !strings.Contains(output, "unmarshal") {
					env.RecordFinding(fmt.Errorf("%s reports no type error for a list of lists as the key of --%s in a configuration file; its exit code is %d", s.Member, name, exitCode))
				}
			}
		})

		It("has the defaults that --help documents, and accepts them from flags, variables and a file", ID("settings.help.defaults"), func(ctx SpecContext) {
			s := newServer(ctx, fromFlags, "log-level")
			defaults, ownValues := s.readDocumentedDefaults(ctx), s.EffectiveSettings()
			defaults = defaults.ExcludeSettings(ownValues)
			maps.DeleteFunc(defaults, func(name, value string) bool {
				// A setting cannot be given under both of its names, and a default address is not the spec's own.
				return value == "" || strings.Contains(value, "localhost") || acceptsBothNames() && strings.HasPrefix(name, "experimental-")
			})
			expected := s.readLoggedConfiguration(ctx, nil)
			for _, s.source = range allSources {
				Expect(s.readLoggedConfiguration(ctx, defaults)).To(Equal(expected), "the configuration that %s logs with the documented defaults from %s, and without them", s.Member, s.source.description)
				if s.source == fromVariables {
					for name := range defaults {
						Expect(s.listWarnings(settings.FormatVariableName(name)+"=")).To(BeEmpty(), "the warnings of %s about the variable for --%s", s.Member, name)
					}
				}
			}
			if s.source = fromFile; s.Version().Has(fixtures.FlagDefaultsInFiles) {
				Expect(s.readLoggedConfiguration(ctx, nil)).To(Equal(expected), "the default configuration that %s logs with a file, and with flags", s.Member)
			}
		})
	})
}

// readDocumentedDefaults runs --help, and returns the result of parseHelp.
func (s *server) readDocumentedDefaults(ctx context.Context) settings.Values {
	GinkgoHelper()
	exitCode, help := s.runUntilExit(ctx, append(failingValues.Flags(), "--help")...)
	Expect(exitCode).To(BeZero(), "the exit code of %s on --help", s.Member)
	for _, usage := range []string{"etcd --version", "etcd --config-file", "etcd gateway", "etcd grpc-proxy"} {
		Expect(strings.Contains(help, usage)).To(BeTrue(), "whether the help of %s has %q", s.Member, usage)
	}
	defaults := parseHelp(help)
	Expect(slices.Collect(maps.Keys(defaults))).To(ContainElements("name", "data-dir", "listen-client-urls", "force-new-cluster"), "the flags in the help of %s", s.Member)
	return defaults
}

// readLoggedConfiguration starts the member on empty data, and returns the fields of the log entry that has the most.
// That entry lists the configuration.
func (s *server) readLoggedConfiguration(ctx context.Context, values settings.Values) map[string]string {
	GinkgoHelper()
	Expect(s.Wipe()).To(Succeed())
	s.start(ctx, values)
	Expect(s.Kill()).To(Succeed())
	var largestEntry map[string]json.RawMessage
	for line := range strings.Lines(s.getLatestOutput()) {
		var entry map[string]json.RawMessage
		if json.Unmarshal([]byte(line), &entry) == nil && len(entry) > len(largestEntry) {
			largestEntry = entry
		}
	}
	Expect(largestEntry).NotTo(BeEmpty(), "the largest entry in the log of %s", s)
	delete(largestEntry, "ts")
	fields := map[string]string{}
	for key, value := range largestEntry {
		fields[key] = string(value)
	}
	return fields
}
