package configfile

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/etcdconform/etcdconform/framework/settings/internal/catalog"
)

// addServer records an etcd that is started with these arguments.
func (r *fileParser) addServer(p processContext, args []string) {
	r.servers = append(r.servers, r.buildServer(p, args))
}

// addServerFromVariables records a server whose command is not in the file, if the file has an ETCD_ variable.
func (r *fileParser) addServerFromVariables(p processContext) {
	p.indirect = true
	// Packaged units pass these variables on as arguments.
	args := splitVariables(p, "DAEMON_ARGS", "ETCD_ARGS", "ETCD_OPTS", "ETCD_OPTIONS", "ETCD_EXTRA_ARGS")
	if slices.ContainsFunc(args, isEtcdOnlyFlag) || slices.ContainsFunc(slices.Collect(maps.Keys(p.env)), hasEtcdPrefix) {
		r.addServer(p, args)
	}
}

func hasEtcdPrefix(variableName string) bool { return strings.HasPrefix(variableName, "ETCD_") }

func isEtcdOnlyFlag(arg string) bool {
	word := flagWord.FindStringSubmatch(arg)
	return word != nil && isEtcdOnlyName(word[1])
}

// splitVariables returns the words in the values of these variables.
func splitVariables(p processContext, names ...string) (words []string) {
	for _, name := range names {
		words = append(words, splitQuoted(p.env[name].value)...)
	}
	return words
}

func (r *fileParser) buildServer(p processContext, args []string) File {
	if !r.checkServerLimit() {
		return File{}
	}
	found := r.parseFlags(args, &p)
	for _, name := range slices.Sorted(maps.Keys(p.env)) {
		found = append(found, r.newVariableSetting(name, p.env[name]))
	}
	if !r.checkSettingCount(len(found)) {
		return File{}
	}
	r.addExtraSettings(listSwallowedFlags(found)...)
	for _, s := range p.unexported {
		if !slices.ContainsFunc(found, func(have Setting) bool { return have.Name == s.Name }) {
			r.addExtraSettings(s)
		}
	}
	server := File{Kind: p.kind, Settings: found, Unseen: p.unseen, NotChecked: p.notChecked, IsComplete: !p.indirect && len(p.unseen) == 0}

	// The last flag takes precedence over the variable.
	configPath := p.env["ETCD_CONFIG_FILE"].value
	for _, s := range found {
		if s.Given == "--config-file" {
			configPath = s.Value
		}
	}
	if src, isInInput := r.findFile(p, configPath); isInInput {
		config := r.tryReading(func(attempt *fileParser) { attempt.readDocuments(src, EtcdConfig) })
		if r.recordError(config.err); len(config.servers) > 0 {
			server.Settings, server.IsComplete = append(found, config.servers[0].Settings...), true
			r.addExtraSettings(config.extraSettings...)
		}
	}
	return server
}

// mergeServers returns the one server that the file describes. The members of a cluster may differ only in identity.
func (r *fileParser) mergeServers() (File, error) {
	servers := r.servers
	if len(servers) == 0 {
		servers = r.indirectServers
	}
	switch {
	case r.err != nil:
		return File{}, r.err
	case len(servers) == 0:
		return File{}, errNoEtcd
	}
	for _, server := range servers {
		if !r.checkSettingCount(len(server.Settings)) {
			return File{}, r.err
		}
		if slices.ContainsFunc(server.Settings, isTemplate) {
			return File{}, errTemplate
		}
	}
	file := servers[0]
	file.Settings, file.OtherMembers = slices.Clone(file.Settings), servers[1:]
	for _, other := range servers[1:] {
		if err := file.mergeMember(other); err != nil {
			return File{}, fmt.Errorf("the file starts %d etcd servers that %w: give a file with one of them", len(servers), err)
		}
	}
	file.Settings = append(file.Settings, r.extraSettings...)
	return file, nil
}

func isTemplate(s Setting) bool {
	return (s.Form != Variable || s.Name != s.Given) && templateMarker.MatchString(s.Value)
}

// mergeMember adds the settings of another member of the same cluster.
func (f *File) mergeMember(other File) error {
	firstSettings, otherSettings := f.collectSharedSettings(), other.collectSharedSettings()
	for _, given := range slices.Sorted(maps.Keys(firstSettings)) {
		if value, has := otherSettings[given]; !has || value != firstSettings[given] {
			return newDisagreementError(given, *f, other)
		}
		delete(otherSettings, given)
	}
	if len(otherSettings) > 0 {
		return newDisagreementError(slices.Min(slices.Collect(maps.Keys(otherSettings))), *f, other)
	}
	for _, s := range other.Settings {
		switch i := slices.IndexFunc(f.Settings, func(have Setting) bool { return have.Name == s.Name }); {
		case i >= 0 && catalog.Lookup(s.Name).Role == catalog.LosesData && (s.IsTrue() || s.Unresolved != "" && !f.Settings[i].IsTrue()):
			f.Settings[i] = s // One member that loses data is enough.
		case len(f.Settings) < maxSettings && (i < 0 || s.SyntaxError != "" && f.Settings[i].SyntaxError == ""):
			s.IsFromOtherMember = true
			f.Settings = append(f.Settings, s)
		case i >= 0 && f.Settings[i].Value != s.Value && catalog.Lookup(s.Name).Role == catalog.Unlisted:
			f.Settings[i].Unresolved = "a value that differs between the servers"
		}
	}
	for _, description := range other.Unseen {
		if !slices.Contains(f.Unseen, description) {
			f.Unseen = append(slices.Clip(f.Unseen), description)
		}
	}
	f.IsComplete = f.IsComplete && other.IsComplete
	return nil
}

func newDisagreementError(given string, servers ...File) error {
	var lines []string
	for _, server := range servers {
		if i := slices.IndexFunc(server.Settings, func(s Setting) bool { return s.Given == given }); i >= 0 {
			lines = append(lines, fmt.Sprint("line ", server.Settings[i].Line))
		}
	}
	return fmt.Errorf("disagree on %s (%s)", given, strings.Join(lines, " and "))
}

// collectSharedSettings returns the settings that all members of one cluster must have in common.
func (f *File) collectSharedSettings() map[string]string {
	values := map[string]string{}
	for _, s := range f.Settings {
		switch entry := catalog.Lookup(s.Name); {
		case s.Name == "cert-file", s.Name == "peer-cert-file", s.Name == "config-file":
			values[s.Given] = ""
		case s.SyntaxError != "":
		case entry.Role == catalog.Behaviour:
			values[s.Given] = s.Value
		}
	}
	return values
}
