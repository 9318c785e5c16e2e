package env

import "github.com/etcdconform/etcdconform/runner/internal/session"

// CancelSpec records cause as a finding and cancels the spec's context. Assertions that fail afterwards count as its
// consequences. Unlike a failed assertion, it may be called from any goroutine, such as that of a gRPC interceptor.
func CancelSpec(cause error) { session.Current().CancelWithCause(cause) }
