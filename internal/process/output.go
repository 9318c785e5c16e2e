package process

import (
	"fmt"
	"sync"
)

// Output collects the output of a process in bounded memory. It is safe for concurrent use.
type Output struct {
	// Limit is the number of bytes that are retained of the start, and of the end, of the output. It is required.
	Limit int

	mu         sync.Mutex
	head, tail []byte
	total      int64
}

// Write appends p to the output. It never fails.
func (o *Output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.total += int64(len(p))
	headCount := min(o.Limit-len(o.head), len(p))
	o.head = append(o.head, p[:headCount]...)
	o.tail = append(o.tail, p[headCount:]...)
	if len(o.tail) > 2*o.Limit {
		o.tail = o.tail[:copy(o.tail, o.tail[len(o.tail)-o.Limit:])]
	}
	return len(p), nil
}

// String returns the retained output, with a marker in place of any omitted bytes.
func (o *Output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	tail := o.tail[max(0, len(o.tail)-o.Limit):]
	if missing := o.total - int64(len(o.head)+len(tail)); missing > 0 {
		return fmt.Sprintf("%s\n[%d bytes left out]\n%s", o.head, missing, tail)
	}
	return string(o.head) + string(tail)
}
