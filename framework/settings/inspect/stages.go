package inspect

import (
	"context"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/framework/settings/configfile"
)

// stage is how far etcd gets in a probe, before a setting that the probe adds makes it exit.
type stage int

const (
	// parsingStage ends after the command line is parsed.
	parsingStage stage = iota
	// validationStage ends at the first peer listener, after etcd has validated its configuration.
	validationStage
	// startupStage ends at the metrics listener, after etcd has created a member in the probe's directory. That member listens
	// on ephemeral loopback ports, has no peer, and exits before it elects itself or serves a client.
	startupStage
)

// baseSettings holds the settings of each stage, which the probed ones override.
var baseSettings = map[stage]settings.Values{
	parsingStage:    {"version": "true", "listen-peer-urls": invalidURL},
	validationStage: {"listen-peer-urls": invalidURL, "advertise-client-urls": invalidURL},
	startupStage: {
		"listen-peer-urls": "http://127.0.0.1:0", "listen-client-urls": "http://127.0.0.1:0", "listen-metrics-urls": invalidURL,
		"advertise-client-urls": invalidURL, "initial-advertise-peer-urls": invalidURL, "initial-cluster": "default=" + invalidURL,
		"election-timeout": "50000", "initial-election-tick-advance": "false",
	},
}

func newProbeSetting(name, value string, form configfile.Form) configfile.Setting {
	return configfile.Setting{Name: name, Value: value, Form: form, Path: configfile.FindKeyPath(name), JSON: string(settings.EncodeFileValue(name, value))}
}

// probeValues returns etcd's error for these settings together, or "" if it reaches the end of the stage.
func (p Prober) probeValues(ctx context.Context, stage stage, given []configfile.Setting) (startupError string, err error) {
	base := maps.Clone(baseSettings[stage])
	base["data-dir"] = filepath.Join(probeDirectoryMarker, "data")
	var all []configfile.Setting
	for _, name := range slices.Sorted(maps.Keys(base)) {
		all = append(all, newProbeSetting(name, base[name], configfile.Flag))
	}
	output, err := p.runProbe(ctx, func(directory string) (Probe, error) { return buildProbe(append(all, given...), directory) })
	if err != nil || strings.Contains(output, invalidPortMessage) || stage == parsingStage && strings.Contains(output, "etcd Version:") {
		return "", err
	}
	return extractError(output), nil
}

// buildProbe passes the settings as flags or, if one of them is a key, in a configuration file.
func buildProbe(given []configfile.Setting, directory string) (probe Probe, err error) {
	document := map[string]json.RawMessage{}
	sections := map[string]map[string]json.RawMessage{}
	inJSON := strings.NewReplacer(strings.Trim(encodeString(probeDirectoryMarker), `"`), strings.Trim(encodeString(directory), `"`))
	for _, s := range given {
		if err := writeSubstituteFiles(s, directory); err != nil {
			return Probe{}, err
		}
		probe.Args = append(probe.Args, "--"+s.Name+"="+strings.ReplaceAll(s.Value, probeDirectoryMarker, directory))
		switch value := json.RawMessage(inJSON.Replace(s.JSON)); len(s.Path) {
		case 1:
			document[s.Path[0]] = value
		case 2:
			if sections[s.Path[0]] == nil {
				sections[s.Path[0]] = map[string]json.RawMessage{}
			}
			sections[s.Path[0]][s.Path[1]] = value
			if document[s.Path[0]], err = json.Marshal(sections[s.Path[0]]); err != nil {
				return Probe{}, err
			}
		}
	}
	if !slices.ContainsFunc(given, func(s configfile.Setting) bool { return s.Form == configfile.Key }) {
		return probe, nil
	}
	if probe.ConfigFile, err = json.Marshal(document); err != nil {
		return Probe{}, err
	}
	path := filepath.Join(directory, "etcd.json")
	probe.Args = []string{"--config-file=" + path}
	return probe, writeProbeFile(path, probe.ConfigFile)
}

func writeProbeFile(path string, content []byte) error { return os.WriteFile(path, content, 0o600) }

func encodeString(text string) string {
	encoded, _ := json.Marshal(text) // A string always encodes.
	return string(encoded)
}
