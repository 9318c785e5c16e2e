// Package transcript records the last gRPC messages of the harness's clients, as evidence of a failure. It records
// nothing until Start is called.
package transcript

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"
)

// maxEntries is how many entries before a mark are kept.
const maxEntries = 200

// Recorder holds the entries before the first mark and before the last one.
type Recorder struct {
	// keyPrefix, if not empty, limits the keys and values that are shown to those under it.
	keyPrefix string
	callCount atomic.Int64

	mu                  sync.Mutex
	recent, first, last []entry
	entryCount          int
}

// entry is a message, the end of a call, or a mark.
type entry struct {
	sequence int
	time     time.Time
	// call numbers the RPC from 1. It is 0 for a mark.
	call                  int64
	method, address, text string
	// message, if not nil, is formatted after text.
	message proto.Message
}

var current atomic.Pointer[Recorder]

// Start records the calls of the connections that this process creates from now on. If keyPrefix is not empty, other
// keys and their values are replaced with their sizes. Passwords and tokens are never recorded.
func Start(keyPrefix string) { current.Store(&Recorder{keyPrefix: keyPrefix}) }

// Stop discards the transcript, and ends the recording for this process. Call it before connecting to a user's data.
func Stop() { current.Store(nil) }

// Mark adds a line with this text unless that is the last line, and keeps the entries before it for Format.
func Mark(text string) {
	r := current.Load()
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.recent) == 0 || r.recent[len(r.recent)-1].text != text {
		r.appendLocked(entry{text: text})
	}
	if r.last = slices.Clone(r.recent); r.first == nil {
		r.first = r.last
	}
}

func (r *Recorder) addEntry(e entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.appendLocked(e)
}

func (r *Recorder) appendLocked(e entry) {
	r.entryCount++
	e.sequence, e.time = r.entryCount, time.Now()
	r.recent = append(r.recent[max(0, len(r.recent)+1-maxEntries):], e)
}

// Format returns one line for each entry before the first and the last mark, or for the latest entries if there is no
// mark. nameByAddress gives the names of servers. The result is empty if no call was recorded.
func Format(nameByAddress map[string]string) string {
	r := current.Load()
	if r == nil || r.callCount.Load() == 0 {
		return ""
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	entries := slices.Concat(r.first, r.last)
	if len(entries) == 0 {
		entries = r.recent
	}
	// A call's server is known only once it has responded.
	servers := map[int64]string{}
	for _, e := range entries {
		if name, isNamed := nameByAddress[e.address]; isNamed {
			servers[e.call] = name
		} else if e.address != "" {
			servers[e.call] = e.address
		}
	}
	var out strings.Builder
	previous := 0
	for _, e := range entries {
		if e.sequence <= previous {
			continue
		}
		if omitted := e.sequence - previous - 1; omitted > 0 {
			fmt.Fprintf(&out, "(%d lines omitted)\n", omitted)
		}
		previous = e.sequence
		out.WriteString(e.time.UTC().Format("15:04:05.000000 "))
		if e.call > 0 {
			fmt.Fprintf(&out, "#%d %s ", e.call, strings.TrimSpace(servers[e.call]+" "+e.method))
		}
		if e.message != nil {
			e.text += formatMessage(e.message, r.keyPrefix)
		}
		out.WriteString(e.text + "\n")
	}
	return out.String()
}
