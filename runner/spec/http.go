package spec

import (
	"crypto/tls"
	"io"
	"net/http"

	"github.com/etcdconform/etcdconform/framework"
)

// SendHTTPRequest makes one HTTP request on a connection of its own, so that the server checks the client certificate again.
func SendHTTPRequest(request *http.Request, identity *tls.Config) (framework.Response, error) {
	response, err := (&http.Transport{TLSClientConfig: identity, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return framework.Response{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return framework.Response{Status: response.StatusCode, Header: response.Header, Body: string(body)}, err
}
