package binaries

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-retryablehttp"
)

var (
	errUnreachable = errors.New("the release host cannot be reached")
	errNotFound    = errors.New("404 Not Found")
	errTruncated   = errors.New("the download was truncated")
)

// A transfer has stalled when stallTimeout passes without another stallBytes, which bounds a very slow transfer.
var stallTimeout = 20 * time.Second

const (
	stallBytes     = 64 << 10
	connectTimeout = 5 * time.Second
	maxAttempts    = 3
)

var retryBackoff = 300 * time.Millisecond

type httpClient struct{ transport *http.Transport }

func newHTTPClient() httpClient {
	return httpClient{&http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSHandshakeTimeout: 2 * connectTimeout,
		ForceAttemptHTTP2:   true,
		// Some servers label a .tar.gz as gzip-encoded, and decoding it would change its checksum.
		DisableCompression: true,
	}}
}

func (c httpClient) close() { c.transport.CloseIdleConnections() }

type transfer struct {
	url        *url.URL
	displayURL string
	limit      int64
	// isFirstRequest marks the only request that can find the host unreachable. A later failure is an ordinary error.
	isFirstRequest bool
}

// downloadWithRetry passes the body, and its size or -1, to save. It retries if the body is truncated.
func (c httpClient) downloadWithRetry(ctx context.Context, t transfer, save func(body io.Reader, size int64) error) error {
	err := c.downloadOnce(ctx, t, save)
	t.isFirstRequest = false
	for attemptCount := 1; attemptCount < maxAttempts && errors.Is(err, errTruncated); attemptCount++ {
		err = c.downloadOnce(ctx, t, save)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", t.displayURL, err)
	}
	return nil
}

func (c httpClient) downloadOnce(parent context.Context, t transfer, save func(io.Reader, int64) error) error {
	ctx, cancel := context.WithCancel(parent)
	defer cancel()
	watchdog := time.AfterFunc(stallTimeout, cancel)
	defer watchdog.Stop()

	var received, receivedAtReset int64
	response, err := c.sendRequest(ctx, t)
	if err == nil {
		defer response.Body.Close()
		if response.ContentLength > t.limit {
			return newTooLargeError(t.limit)
		}
		body := http.MaxBytesReader(nil, io.NopCloser(networkReader{response.Body}), t.limit)
		err = save(progressReader{body, func(n int) {
			if received += int64(n); received-receivedAtReset >= stallBytes {
				receivedAtReset = received
				watchdog.Reset(stallTimeout)
			}
		}}, response.ContentLength)
	}
	switch {
	case err == nil:
		return nil
	case parent.Err() != nil:
		return parent.Err()
	case ctx.Err() != nil && !errors.Is(err, errUnreachable):
		return fmt.Errorf("the download stalled after %d bytes: less than %d KiB came in %s", received, stallBytes>>10, stallTimeout)
	}
	return convertMaxBytesError(err)
}

// sendRequest returns a response with status 200, and retries transient failures.
func (c httpClient) sendRequest(ctx context.Context, t transfer) (*http.Response, error) {
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	isUnreachable := func(err error) bool {
		// A failed TLS handshake is not unreachability: a fallback would hide a wrong URL or an intercepting proxy.
		_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
		return err != nil && t.isFirstRequest && !connected.Load() && !untrusted && !errors.Is(err, http.ErrSchemeMismatch)
	}
	client := &retryablehttp.Client{
		HTTPClient: &http.Client{Transport: c.transport, CheckRedirect: checkRedirect},
		RetryMax:   maxAttempts,
		// The library's own back-off would obey a Retry-After of any length.
		Backoff: func(_, _ time.Duration, attempt int, _ *http.Response) time.Duration { return retryBackoff << attempt },
		CheckRetry: func(ctx context.Context, response *http.Response, err error) (bool, error) {
			if isUnreachable(err) {
				return false, nil
			}
			return retryablehttp.DefaultRetryPolicy(ctx, response, err)
		},
		ErrorHandler: retryablehttp.PassthroughErrorHandler,
	}
	request, err := retryablehttp.NewRequestWithContext(ctx, http.MethodGet, t.url.String(), nil)
	if err != nil {
		return nil, t.redactError(err)
	}
	response, err := client.Do(request)
	if err == nil && response.StatusCode == http.StatusOK {
		return response, nil
	}
	if response != nil {
		_ = response.Body.Close()
	}
	switch {
	case isUnreachable(err):
		return nil, fmt.Errorf("%w (%w)", errUnreachable, t.redactError(err))
	case err != nil:
		return nil, t.redactError(err)
	case response.StatusCode == http.StatusNotFound:
		return nil, errNotFound
	}
	return nil, fmt.Errorf("the server answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
}

func checkRedirect(next *http.Request, previous []*http.Request) error {
	next.Header.Del("Referer") // It would carry the mirror's query to another host.
	switch {
	case len(previous) >= 10:
		return errors.New("stopped after 10 redirects")
	case previous[0].URL.Scheme == "https" && next.URL.Scheme != "https":
		return errors.New("refused a redirect from https to plain http")
	}
	return nil
}

// redactError removes the URLs of the request and of redirects from an error of net/http.
func (t transfer) redactError(err error) error {
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		err = urlErr.Err
	}
	return errors.New(redactURLs(err.Error(), t.url.String()))
}

// networkReader wraps a body's read errors in errTruncated, to distinguish them from errors in writing the file.
type networkReader struct{ body io.Reader }

func (r networkReader) Read(p []byte) (int, error) {
	n, err := r.body.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = fmt.Errorf("%w: %w", errTruncated, err)
	}
	return n, err
}

type progressReader struct {
	reader io.Reader
	onRead func(n int)
}

func (r progressReader) Read(p []byte) (int, error) {
	n, err := r.reader.Read(p)
	r.onRead(n)
	return n, err
}
