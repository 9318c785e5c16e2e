// Package watch holds the specs on the watch guarantees, progress included.
//
// A spec writes through a watchFixture, whose eventModel computes the events of each acknowledged write. It reads raw
// streams, because clientv3 resumes watches, and ends with validateAfterMarker, which compares every watcher with the model.
package watch

import (
	_ "embed"

	"github.com/etcdconform/etcdconform/runner"
)

//go:embed timings.json
var timingsJSON []byte

// Suite is the watch suite.
var Suite = runner.Suite{
	Name:         "watch",
	KnownDefects: knownDefects,
	Timings:      timingsJSON,
	RegisterSpecs: func() {
		registerCompactionSpecs()
		registerEventsSpecs()
		registerMembersSpecs()
		registerPeriodicSpecs()
		registerProgressSpecs()
		registerResponseSpecs()
		registerSelectionSpecs()
		registerSizeSpecs()
		registerStreamsSpecs()
	},
}
