package inspect

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/framework/settings/configfile"
	"github.com/etcdconform/etcdconform/framework/settings/internal/catalog"
)

// timerDependencies maps each setting to the one that its valid range depends on. Neither is validated or replayed without the
// other.
var timerDependencies = map[string]string{"heartbeat-interval": "election-timeout", "election-timeout": "heartbeat-interval"}

// requiredPartners maps a setting to another that etcd requires with it.
var requiredPartners = map[string]string{
	"peer-cert-file": "peer-key-file", "peer-key-file": "peer-cert-file",
	"peer-client-cert-file": "peer-client-key-file", "peer-client-key-file": "peer-client-cert-file",
	"discovery-token": "discovery-endpoints", "discovery-endpoints": "discovery-token",
	"enable-log-rotation": "log-outputs",
}

// validateValues has etcd check the values, and marks the settings that cause each error. A valid file takes one probe for
// each stage, and those run concurrently.
func (in *inspector) validateValues(ctx context.Context) error {
	in.dropDependentTimers()
	stages := []stage{parsingStage, validationStage, startupStage}
	startupErrors := make([]string, len(stages))
	group, groupContext := errgroup.WithContext(ctx)
	for i, stage := range stages {
		group.Go(func() (err error) {
			startupErrors[i], err = in.probeSettings(groupContext, stage, in.listProbedSettings(stage))
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for i, stage := range stages {
		if startupErrors[i] != "" {
			if err := in.markRefusedSettings(ctx, stage); err != nil {
				return err
			}
		}
	}
	return nil
}

// markRefusedSettings marks settings as fatal until etcd passes the stage with the others.
func (in *inspector) markRefusedSettings(ctx context.Context, stage stage) error {
	for {
		in.dropDependentTimers()
		probed := in.listProbedSettings(stage)
		startupError, err := in.probeSettings(ctx, stage, probed)
		if err != nil || startupError == "" {
			return err
		}
		switch baseError, err := in.prober.probeValues(ctx, stage, nil); {
		case err != nil:
			return err
		case baseError != "" && stage == startupStage:
			in.unseen = append(in.unseen, "whether a member starts with these settings, since none starts without them: "+baseError)
			return nil
		case baseError != "":
			return fmt.Errorf("etcd %s fails even without the file's settings: %s", in.version, baseError)
		}
		causes, err := in.minimizeFailingSettings(ctx, stage, probed, startupError)
		if err != nil {
			return err
		}
		for _, it := range causes {
			it.setStatus(Fatal, "etcd %s would not start: %s", in.version, startupError)
			it.replacement = nil
			switch {
			case it.Form == configfile.Key && strings.Contains(startupError, "unmarshal"):
				it.replacement = settings.Values{it.Name: it.formatRedactedValue()}
				if it.Kind == catalog.Duration {
					it.note += "; in a configuration file a duration is a number of nanoseconds"
				}
			case it.Name == "auth-token":
				it.note += "; each option is NAME=VALUE, and jwt needs a valid sign-method with a priv-key or a pub-key"
			case strings.Contains(startupError, invalidPort) || strings.Contains(startupError, "etcdconform-invalid"):
				it.note += " (the address in this message is a substitute)"
			}
		}
	}
}

// dropDependentTimers drops a timer whose dependency is set but unusable, since etcd would compare it with the default.
func (in *inspector) dropDependentTimers() {
	for name, partner := range timerDependencies {
		it, other := in.findEffective(name), in.findEffective(partner)
		if it.status == Kept && (other.status == Fatal || other.Unresolved != "") {
			it.setStatus(Dropped, "not tested: it depends on %s, which cannot be used", other.Given)
		}
	}
}

func (in *inspector) listProbedSettings(stage stage) []*inspectedSetting {
	return slices.DeleteFunc(slices.Clone(in.items), func(it *inspectedSetting) bool {
		_, hasSubstitute := it.buildSubstitute()
		return !hasSubstitute || !it.isProbedIn(stage)
	})
}

func (it *inspectedSetting) isProbedIn(stage stage) bool {
	switch {
	case it.status == Fatal || it.Name == "help" || it.Name == "version":
		return false
	case stage == parsingStage:
		return it.isOverridden && it.Form == configfile.Flag
	case !it.effective || it.status == Ineffective || it.Value == "" && it.Form == configfile.Variable:
		return false
	case it.Role == catalog.Behaviour && it.status != Kept && it.Value != "":
		return false
	case stage == validationStage:
		// A proxy would not reach the invalid peer port.
		return it.Name != "proxy" || it.Value != "on" && it.Value != "readonly"
	case it.Role == catalog.Behaviour:
		return timerDependencies[it.Name] == "" && it.Name != "initial-election-tick-advance" && it.Name != "log-level"
	}
	// Other settings would make etcd dial, or have been checked in full by the earlier stage.
	return it.Name == "auth-token" || it.Name == "self-signed-cert-validity" || strings.HasSuffix(it.Name, "auto-tls") ||
		strings.HasPrefix(it.Name, "peer-") && strings.HasSuffix(it.Name, "-file")
}

// probeSettings returns etcd's error for the substitutes of items. It adds each required partner that is not among items, unless
// the file shows that etcd does not get that partner.
func (in *inspector) probeSettings(ctx context.Context, stage stage, items []*inspectedSetting) (startupError string, err error) {
	var given []configfile.Setting
	for _, it := range items {
		s, _ := it.buildSubstitute()
		given = append(given, s)
		name := requiredPartners[it.Name]
		partner := in.findEffective(name)
		if name == "" || it.Value == "" || slices.Contains(items, partner) || in.isAbsent(name) || stage == parsingStage {
			continue
		}
		value, _ := substituteValue(name, catalog.Location, invalidURL)
		given = append(given, newProbeSetting(name, value, it.Form))
	}
	if len(given) == 0 {
		return "", nil
	}
	return in.prober.probeValues(ctx, stage, given)
}

// minimizeFailingSettings minimizes candidates until no setting can be removed without changing etcd's error.
func (in *inspector) minimizeFailingSettings(ctx context.Context, stage stage, candidates []*inspectedSetting, startupError string) ([]*inspectedSetting, error) {
	var err error
	trySubset := func(subset []*inspectedSetting) bool {
		if err != nil || len(subset) == len(candidates) {
			return false
		}
		var again string
		if again, err = in.probeSettings(ctx, stage, subset); again == startupError {
			candidates = subset
		}
		return again == startupError
	}
	// etcd's error usually names the settings, which saves one probe for each of the others.
	trySubset(slices.DeleteFunc(slices.Clone(candidates), func(it *inspectedSetting) bool { return !strings.Contains(startupError, it.Name) }))
	// Otherwise bisection finds a single cause, which is the common case.
	for len(candidates) > 2 && (trySubset(candidates[:len(candidates)/2]) || trySubset(candidates[len(candidates)/2:])) {
	}
	for shrunk := true; shrunk; {
		shrunk = false
		for i := range slices.Backward(candidates) {
			shrunk = trySubset(slices.Delete(slices.Clone(candidates), i, i+1)) || shrunk
		}
	}
	return candidates, err
}
