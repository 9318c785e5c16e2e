package settings

import (
	"iter"
	"slices"
)

// SplitSettings yields every flag and every feature gate of v by itself, with its name as written.
func (v Values) SplitSettings() iter.Seq2[string, Values] {
	return func(yield func(string, Values) bool) {
		for _, s := range v.splitSettings() {
			if !yield(s.name, joinSettings([]setting{s})) {
				return
			}
		}
	}
}

// ExcludeSettings returns v without the settings in excluded, matching old and new names of one setting.
func (v Values) ExcludeSettings(excluded Values) Values {
	drop := excluded.splitSettings()
	return joinSettings(slices.DeleteFunc(v.splitSettings(), func(s setting) bool {
		return slices.ContainsFunc(drop, func(d setting) bool { return d.toModernName().name == s.toModernName().name })
	}))
}
