// Package control connects the command `fault` to the cluster of `up`, through a Unix socket that only its owner can
// open. The protocol is one JSON request and one JSON response over HTTP, and is not a public interface.
package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"
)

// Variable is the environment variable that holds the path of the socket.
const Variable = "ETCDCONFORM_CONTROL"

// Request asks for one fault.
type Request struct {
	// Verb is the Name of one of Verbs.
	Verb string `json:"verb"`
	// Members holds member names, or "leader".
	Members []string `json:"members"`
	// Latency is the latency of delay-clients. Other verbs ignore it.
	Latency time.Duration `json:"latency"`
}

// Response is the result of a Request.
type Response struct {
	// Members holds the names of the affected members.
	Members []string `json:"members"`
	// Note, if not empty, describes a state that the caller may not expect.
	Note string `json:"note"`
	// Error is empty if the request has taken effect.
	Error string `json:"error"`
	// IsRejected is set if Error is about the request, and the cluster is unchanged.
	IsRejected bool `json:"isRejected"`
}

// SendRequest sends request to the server at socketPath, and waits for its response.
func SendRequest(ctx context.Context, socketPath string, request Request) (response Response, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return response, err
	}
	httpRequest, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://localhost/fault", bytes.NewReader(body))
	if err != nil {
		return response, err
	}
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socketPath)
	}}
	httpResponse, err := transport.RoundTrip(httpRequest)
	if networkErr, ok := errors.AsType[*net.OpError](err); ok && networkErr.Op == "dial" {
		return response, fmt.Errorf("no cluster can be reached at %s=%s (%w): its `up` must be running, as this user", Variable, socketPath, networkErr.Err)
	}
	if err == nil {
		defer httpResponse.Body.Close()
		err = json.NewDecoder(httpResponse.Body).Decode(&response)
	}
	if err != nil {
		return response, fmt.Errorf("the `up` at %s did not respond: %w", socketPath, err)
	}
	return response, nil
}
