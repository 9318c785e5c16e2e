package binaries

import "github.com/etcdconform/etcdconform/fixtures"

// Has reports whether every release of v's minor has the feature.
func (v Version) Has(feature fixtures.Feature) bool { return v.AtLeast(3, feature.Minor) }
