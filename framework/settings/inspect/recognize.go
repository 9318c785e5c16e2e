package inspect

import (
	"context"
	"maps"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/framework/settings/configfile"
	"github.com/etcdconform/etcdconform/framework/settings/internal/catalog"
)

// recognizeSettings determines which settings etcd reads, and sets the status of the others.
func (in *inspector) recognizeSettings(ctx context.Context) error {
	names := catalog.ListNames()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.NumCPU())
	for _, it := range in.items {
		names = append(names, it.Name)
		for _, spelling := range listSpellings(it.Name, it.Value) {
			names = slices.AppendSeq(names, maps.Keys(spelling))
		}
		if it.Role == catalog.Unlisted {
			names = append(names, "experimental-"+findIntendedName(it.Setting))
		}
		if it.Form == configfile.Key && it.JSON != "null" && it.IgnoreReason == "" {
			group.Go(func() (err error) {
				it.effective, err = in.prober.probeKey(ctx, it.Path)
				return err
			})
		}
	}
	group.Go(func() (err error) {
		in.flags, err = in.prober.probeFlags(ctx, names)
		return err
	})
	if err := group.Wait(); err != nil {
		return err
	}
	for _, it := range in.items {
		in.recognizeSetting(it)
	}
	return nil
}

func (in *inspector) recognizeSetting(it *inspectedSetting) {
	switch {
	case it.LaunchError != "":
		it.setStatus(Fatal, "etcd would not be started: %s", it.LaunchError)
	case it.IgnoreReason != "":
		it.setStatus(Ineffective, "%s", it.IgnoreReason)
	case it.Form == configfile.Flag:
		in.recognizeFlag(it)
	case it.Form == configfile.Variable:
		in.recognizeVariable(it)
	default:
		in.recognizeKey(it)
	}
	if it.IsFromOtherMember && it.effective && it.Role == catalog.Identity {
		// It is checked together with the other settings of its own member.
		it.effective = false
		it.setStatus(Replaced, "%s", it.Reason)
	}
}

func (in *inspector) recognizeFlag(it *inspectedSetting) {
	switch {
	case it.SyntaxError != "":
		it.setStatus(Fatal, "etcd cannot parse its command line: %s", it.SyntaxError)
	case !in.flags.known[it.Name]:
		it.setStatus(Fatal, "etcd %s has no such flag and would not start", in.version)
		in.suggestReplacement(it)
	default:
		it.effective = true
	}
}

func (in *inspector) recognizeVariable(it *inspectedSetting) {
	forEtcd := it.Name != it.Given
	// The names of retired flags and of --version are what wrappers call their own variables.
	forWrapper := it.Role == catalog.Retired && !strings.Contains(it.Name, "-") || it.Name == "version" || it.Name == "help"
	switch {
	case !forEtcd || forWrapper:
		it.Entry = catalog.Lookup("")
		it.setStatus(Dropped, "not a setting of the etcd server")
	case in.flags.known[it.Name] && it.Given == settings.FormatVariableName(it.Name):
		it.effective = true
	case it.Value == "":
		it.setStatus(Dropped, "it is empty")
	case it.IsReferenced:
		it.setStatus(Dropped, "not a setting of this etcd, but the file uses it")
	case it.Role != catalog.Unlisted || it.Name != catalog.TrimExperimentalPrefix(it.Name) || findIntendedName(it.Setting) != "":
		it.setStatus(Ineffective, "etcd %s does not know this variable and starts without it", in.version)
		in.suggestReplacement(it)
	default:
		it.setStatus(Dropped, "not a setting of the etcd server")
	}
}

func (in *inspector) recognizeKey(it *inspectedSetting) {
	switch {
	case it.effective:
	case it.Value == "" && it.Role == catalog.Identity:
		it.setStatus(Replaced, "%s", it.Reason)
	case it.Value == "":
		it.setStatus(Dropped, "it is empty")
	case it.Name == "discovery-fallback":
		// etcd's own sample file still has it, and nothing is lost: there is no fallback left to choose.
		it.setStatus(Dropped, "etcd %s does not read this key; a failed discovery always exits", in.version)
	case in.flags.known[it.Name]:
		it.setStatus(Ineffective, "etcd %s has this setting, but does not read it from this key and starts without it", in.version)
		it.replacement = settings.Values{it.Name: it.formatRedactedValue()}
	default:
		it.setStatus(Ineffective, "etcd %s does not know this key and starts without it", in.version)
		in.suggestReplacement(it)
	}
}
