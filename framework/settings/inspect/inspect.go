// Package inspect determines the effect of each setting of a configuration on one etcd binary, by probing that binary.
package inspect

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/framework/settings/configfile"
	"github.com/etcdconform/etcdconform/framework/settings/internal/catalog"
	"github.com/etcdconform/etcdconform/internal/redact"
)

// Status is the effect of a setting.
type Status string

// The statuses, as `inspect --json` spells them.
const (
	Kept        Status = "kept"        // test members run with it
	Replaced    Status = "replaced"    // an address, path or identity
	Dropped     Status = "dropped"     // no server setting, or one that test members cannot use
	Unsafe      Status = "unsafe"      // it loses data
	Ineffective Status = "ineffective" // that etcd ignores it
	Fatal       Status = "fatal"       // that etcd would not start
)

// Setting is the result for one setting. It contains no secret.
type Setting struct {
	// Name is the flag's name, and Value its value without secrets.
	Name  string `json:"name"`
	Value string `json:"value"`
	// Status is the effect of the setting, and Note explains it.
	Status Status `json:"status"`
	Note   string `json:"note"`
	// Given is the name as the file writes it.
	Given string `json:"given"`
	// Line is the number of the line that has the setting, or 0 if the file only implies it. In JSON, only Note has it.
	Line int `json:"-"`
}

// Inspection is the result for a file.
type Inspection struct {
	// Settings are in the order of configfile.File.Settings.
	Settings []Setting `json:"settings"`
	// Unseen names the sources of settings outside the file, which were not inspected.
	Unseen []string `json:"unseen,omitempty"`
	// NotChecked names the parts of a Pod that no spec uses, such as its probes.
	NotChecked []string `json:"notChecked,omitempty"`
	// Values holds the kept behaviour settings as flags, in the user's spelling.
	Values settings.Values `json:"-"`
	// Shape is the layout of the file's listeners and certificates.
	Shape settings.Shape `json:"-"`
}

// Problems lists the fatal, unsafe and ineffective settings.
func (i Inspection) Problems() []Setting {
	return slices.DeleteFunc(slices.Clone(i.Settings), func(s Setting) bool { return !s.Status.isProblem() })
}

func (s Status) isProblem() bool { return s == Fatal || s == Unsafe || s == Ineffective }

// String explains s in one line.
func (s Setting) String() string { return fmt.Sprintf("%s is %s: %s", s.Given, s.Status, s.Note) }

// inspectedSetting is a setting during its inspection.
type inspectedSetting struct {
	configfile.Setting
	catalog.Entry
	status Status
	note   string
	// effective is set when etcd reads the setting.
	effective bool
	// isOverridden is set when etcd parses the setting, but another takes precedence.
	isOverridden bool
	// replacement is what to write instead, or nil.
	replacement settings.Values
	// containsSecret is set when a secret is part of the value, as after the expansion of a variable.
	containsSecret bool
}

func (it *inspectedSetting) setStatus(status Status, format string, args ...any) {
	it.status, it.note = status, fmt.Sprintf(format, args...)
}

// isGiven reports whether etcd takes the setting as set. Unlike a variable, a flag or key may be set to the empty string.
func (it *inspectedSetting) isGiven() bool {
	return it.effective && (it.Value != "" || it.Form != configfile.Variable)
}

// formatNote returns the note, with the line number if the setting is a problem.
func (it *inspectedSetting) formatNote() string {
	switch {
	case !it.status.isProblem() || it.Line == 0:
		return it.note
	case it.Hint != "":
		return it.Hint + ": " + it.note
	}
	return fmt.Sprintf("line %d: %s", it.Line, it.note)
}

type inspector struct {
	file     configfile.File
	version  binaries.Version
	prober   Prober
	redactor redact.Redactor
	flags    flagSet
	items    []*inspectedSetting
	unseen   []string
}

// InspectSettings probes binary with the settings of file. A nil prober runs the binary on this machine.
func InspectSettings(ctx context.Context, file configfile.File, binary binaries.Binary, prober Prober) (Inspection, error) {
	if prober == nil && binary.Image != "" {
		return Inspection{}, fmt.Errorf("the etcd in image %s needs a Prober that runs containers", binary.Image)
	}
	if prober == nil {
		prober = NewLocalProber(binary)
	}
	in := &inspector{version: binary.Version, prober: prober, redactor: redact.New(file.ListSecrets()...)}
	in.loadFile(file)
	if err := in.recognizeSettings(ctx); err != nil {
		return Inspection{}, err
	}
	in.unseen = slices.Concat(file.Unseen, in.applyRules())
	if err := in.validateValues(ctx); err != nil {
		return Inspection{}, err
	}
	in.checkInteractions()
	if err := in.addAdvice(ctx); err != nil {
		return Inspection{}, err
	}
	shape := in.deriveShape()
	for _, member := range file.OtherMembers {
		in.addMemberProblems(member)
	}

	result := Inspection{Settings: []Setting{}, Values: settings.Values{}, Shape: shape}
	for _, source := range in.unseen {
		result.Unseen = append(result.Unseen, in.sanitizeText(source))
	}
	for _, part := range file.NotChecked {
		result.NotChecked = append(result.NotChecked, in.sanitizeText(part))
	}
	for _, it := range in.items {
		if it.status == Dropped && it.effective && it.Unresolved != "" && (it.Role == catalog.Behaviour || it.Role == catalog.LosesData) {
			result.Unseen = append(result.Unseen, in.sanitizeText("the value of "+it.Given+", which comes from "+it.Unresolved))
		}
		if it.status == Kept && it.Role != catalog.Identity {
			result.Values[it.Name] = it.Value
		}
		result.Settings = append(result.Settings, Setting{
			Name: in.sanitizeText(it.Name), Value: in.sanitizeText(it.formatRedactedValue()), Status: it.status,
			Note: in.sanitizeText(it.formatNote()), Given: in.sanitizeText(it.Given), Line: it.Line,
		})
	}
	return result, nil
}

func (in *inspector) loadFile(file configfile.File) {
	in.file, in.items = file, nil
	for _, s := range file.Settings {
		containsSecret := in.redactor.Redact(s.Value) != s.Value || configfile.FindEmbeddedSecret(s.Value) >= 0
		in.items = append(in.items, &inspectedSetting{Setting: s, Entry: catalog.Lookup(s.Name), containsSecret: containsSecret})
	}
}

// applyRules gives each recognized setting the status that needs no probe. It returns the sources that override the file.
func (in *inspector) applyRules() (unseen []string) {
	unseen = in.applyPrecedence()
	for _, it := range in.items {
		if it.status == "" {
			in.classifySetting(it)
		}
	}
	in.checkAddresses()
	return unseen
}

// addMemberProblems adds the fatal names and addresses of a further member. It shares its other settings with the first.
func (in *inspector) addMemberProblems(member configfile.File) {
	other := *in
	other.loadFile(member)
	for _, it := range other.items {
		it.effective = it.Form == configfile.Key && it.JSON != "null" && slices.Equal(it.Path, configfile.FindKeyPath(it.Name))
		other.recognizeSetting(it)
	}
	other.applyRules()
	for _, it := range other.items {
		if it.status == Fatal && it.Role == catalog.Identity && !slices.ContainsFunc(in.items, func(have *inspectedSetting) bool {
			return have.status == Fatal && have.Given == it.Given && have.Line == it.Line
		}) {
			in.items = append(in.items, it)
		}
	}
}

// findEffective returns the effective setting with that name, or an empty one.
func (in *inspector) findEffective(name string) *inspectedSetting {
	for _, it := range slices.Backward(in.items) {
		if it.Name == name && it.effective {
			return it
		}
	}
	return &inspectedSetting{}
}

// isSet reports whether etcd gets a value for the setting that is not empty.
func (in *inspector) isSet(name string) bool { return in.findEffective(name).Value != "" }

// isAbsent reports whether the file shows that etcd gets no value for the setting, not even from outside the file.
func (in *inspector) isAbsent(name string) bool { return in.file.IsComplete && !in.isSet(name) }

func (in *inspector) isConfigFileUnseen() bool {
	return in.isSet("config-file") && !slices.ContainsFunc(in.items, func(it *inspectedSetting) bool { return it.Form == configfile.Key })
}

// applyPrecedence resolves settings that override each other. It returns the configuration file that overrides all of
// them, if there is one.
func (in *inspector) applyPrecedence() (unseen []string) {
	if file := in.findEffective("config-file"); file.Value != "" {
		for _, it := range in.items {
			if it.effective && it.Name != file.Name && it.status == "" && it.Form != configfile.Key {
				it.effective, it.isOverridden = false, true
				it.setStatus(Ineffective, "with %s, etcd ignores every other flag and variable", file.Given)
			}
		}
		if in.isConfigFileUnseen() {
			return []string{"every setting in the file that " + file.Given + " names; inspect that file"}
		}
		file.setStatus(Replaced, "the file that it names is part of the input, and its keys are inspected")
	}
	for i, it := range in.items {
		for _, later := range in.items[i+1:] {
			switch {
			case !it.effective || !later.effective || later.Name != it.Name || it.Name == "config-file":
			case it.Form != later.Form:
				for _, both := range []*inspectedSetting{it, later} {
					both.setStatus(Fatal, "etcd refuses to start when %s and %s are both set", it.Given, later.Given)
				}
			case it.Name == "feature-gates" && it.Form == configfile.Flag && it.Unresolved+later.Unresolved == "":
				later.Value = strings.Trim(it.Value+","+later.Value, ",")
				later.containsSecret = later.containsSecret || it.containsSecret
				it.effective, it.isOverridden = false, true
				it.setStatus(Dropped, "etcd joins it to the later %s, where it is inspected", later.Given)
			default:
				it.effective, it.isOverridden = false, true
				it.setStatus(Dropped, "it is given again, and the later value counts")
			}
		}
	}
	return nil
}
