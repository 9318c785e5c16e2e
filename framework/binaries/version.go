package binaries

import (
	"fmt"
	"regexp"
	"strconv"
)

// Version is an etcd version.
type Version struct {
	// Major, Minor and Patch are the numeric components.
	Major, Minor, Patch int
	// Suffix is the pre-release or vendor part with its separator, as in "-rc.1" or "+k3s1".
	Suffix string
}

var versionPattern = regexp.MustCompile(`^v?(\d{1,6})\.(\d{1,6})\.(\d{1,6})([-+~_.][0-9A-Za-z][0-9A-Za-z.+~_-]*)?$`)

// ParseVersion reads "3.6.18", "v3.8.0-alpha.0" or "3.5.21-k3s1".
func ParseVersion(text string) (Version, error) {
	parts := versionPattern.FindStringSubmatch(text)
	if parts == nil {
		return Version{}, fmt.Errorf("%q is not an etcd version such as 3.6.18", text)
	}
	number := func(digits string) int {
		n, _ := strconv.Atoi(digits) // The pattern allows at most six digits.
		return n
	}
	return Version{Major: number(parts[1]), Minor: number(parts[2]), Patch: number(parts[3]), Suffix: parts[4]}, nil
}

// String formats v without a leading "v", as in "3.8.0-alpha.0".
func (v Version) String() string {
	return fmt.Sprintf("%d.%d.%d%s", v.Major, v.Minor, v.Patch, v.Suffix)
}

// MajorMinor is the major and minor, as in "3.6".
func (v Version) MajorMinor() string { return fmt.Sprintf("%d.%d", v.Major, v.Minor) }

// AtLeast reports whether v belongs to major.minor or a later minor version. It ignores Patch and Suffix.
func (v Version) AtLeast(major, minor int) bool {
	return v.Major > major || v.Major == major && v.Minor >= minor
}

// MarshalText writes v as String does.
func (v Version) MarshalText() ([]byte, error) { return []byte(v.String()), nil }

// UnmarshalText reads what ParseVersion reads.
func (v *Version) UnmarshalText(text []byte) (err error) {
	*v, err = ParseVersion(string(text))
	return err
}
