package auth

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/gorilla/websocket"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/framework/settings"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerGatewaySpecs() {
	Describe("With auth on, the JSON gateway", NeedsMutualTLS, func() {
		gatewayConfig := framework.Config{
			Settings: settings.Values{"enable-grpc-gateway": "true"},
			// With an allowed host name the gateway serves no request: it rejects the certificate of its own member.
			Tailor: func(_ binaries.Binary, values settings.Values) settings.Values {
				return values.ExcludeSettings(settings.Values{"client-cert-allowed-hostname": ""})
			},
		}
		formatKeyJSON := func(s keyRange) string {
			return fmt.Sprintf(`{"key":%q}`, base64.StdEncoding.EncodeToString([]byte(s.key)))
		}

		It("takes a caller's rights from its token, and not from its certificate", ID("auth.gateway.tokens"), func(ctx SpecContext) {
			c := startAuthCluster(ctx, gatewayConfig, reader)
			m := c.Member(0)

			code, body := c.sendRequest(ctx, http.MethodPost, m.HTTPURL()+"/v3/auth/authenticate", "", nil, fmt.Sprintf(`{"name":%q,"password":%q}`, reader.name, reader.password()))
			Expect(code).To(Equal(http.StatusOK), "logging in answered %s", body)
			var login struct{ Token string }
			Expect(json.Unmarshal([]byte(body), &login)).To(Succeed())

			const successMarker = `"revision"`
			for _, call := range []struct {
				description, path, commonName, token string
				key                                  keyRange
				expected                             string
			}{
				{"a granted read", "range", "", login.Token, grantedKey, successMarker},
				{"a read outside the grant", "range", "", login.Token, ungrantedKey, reasonDenied},
				{"a reader's put", "put", "", login.Token, grantedKey, reasonDenied},
				{"a read with a bad token", "range", "", "bad", grantedKey, reasonInvalidToken},
				{"a read without a token", "range", "", "", grantedKey, reasonNoUser},
				{"a read with root's certificate", "range", root.name, "", grantedKey, "CommonName"},
			} {
				header := http.Header{"Accept": {"*/*"}}
				if call.token != "" {
					header.Set("Authorization", call.token)
				}
				code, body := c.sendRequest(ctx, http.MethodPost, m.HTTPURL()+"/v3/kv/"+call.path, call.commonName, header, formatKeyJSON(call.key))
				Expect(body).To(ContainSubstring(call.expected), "the answer to %s", call.description)
				if call.expected != successMarker {
					Expect(code).To(BeNumerically(">=", http.StatusBadRequest), "the status of %s", call.description)
				}
			}

			By("presenting a self-signed certificate that the member trusts, whose chain has length 1")
			selfSigned := c.newClientTLS("")
			pki.SetClientCertificate(selfSigned, c.PKI.ClientCA.TLS())
			header := http.Header{"Accept": {"*/*"}, "Authorization": {login.Token}}
			code, body = c.sendRequestWithTLS(ctx, http.MethodPost, m.HTTPURL()+"/v3/kv/range", selfSigned, header, formatKeyJSON(grantedKey))
			Expect(body).To(ContainSubstring("CommonName"), "the answer to a read with a self-signed certificate that has a common name")
			Expect(code).To(BeNumerically(">=", http.StatusBadRequest), "the status of a read with a self-signed certificate that has a common name")
		})

		newMemberIdentitySpec := func(header http.Header, violationCode string) func(SpecContext) {
			return func(ctx SpecContext) {
				c := startAuthCluster(ctx, gatewayConfig)
				m := c.Member(0)
				c.addUsers(ctx, user{Must(m.ServerFiles.LoadCertificate()).Leaf.Subject.CommonName, reader.grants})
				code, body := c.sendRequest(ctx, http.MethodPost, m.HTTPURL()+"/v3/kv/range", "", header, formatKeyJSON(grantedKey))
				if code == http.StatusOK {
					FailWithCode(violationCode, "a request with no token was served as the user that the certificate of %s names", m)
				}
				Expect(body).To(ContainSubstring(reasonNoUser), "the answer to a request with no token")
			}
		}

		It("does not serve a typical request without a token as the user that the member's certificate names", ID("auth.gateway.own-name"),
			newMemberIdentitySpec(http.Header{"Accept": {"*/*"}}, "gateway-member-identity"))

		It("serves no request without a token as the user that the member's certificate names", ID("auth.gateway.own-name-without-accept"),
			newMemberIdentitySpec(nil, codeGatewayOwnName))

		It("takes a token from a WebSocket's protocol header", ID("auth.gateway.websocket"), func(ctx SpecContext) {
			c := startAuthCluster(ctx, gatewayConfig, reader)
			m := c.Member(0)
			dialer := websocket.Dialer{
				TLSClientConfig: c.newClientTLS(""),
				Subprotocols:    []string{"Bearer", Must(c.requestToken(ctx, m, reader.name, reader.password()))},
			}
			conn, response, err := dialer.DialContext(ctx, strings.Replace(m.HTTPURL(), "https", "wss", 1)+"/v3/watch", nil)
			Expect(err).To(Succeed())
			defer response.Body.Close()
			defer conn.Close()
			Expect(conn.SetReadDeadline(time.Now().Add(c.Config().Patience()))).To(Succeed())
			createWatch := func(s keyRange) string {
				Expect(conn.WriteMessage(websocket.TextMessage, []byte(`{"create_request":`+formatKeyJSON(s)+"}"))).To(Succeed())
				_, message, err := conn.ReadMessage()
				Expect(err).To(Succeed())
				return string(message)
			}
			Expect(createWatch(grantedKey)).To(And(ContainSubstring(`"created"`), Not(ContainSubstring("cancel"))), "a granted watch over a WebSocket")
			Expect(createWatch(ungrantedKey)).To(ContainSubstring(reasonDenied), "a watch outside the grant over a WebSocket")
		})
	})
}

// sendRequest sends an HTTP request, with a certificate for commonName if url uses TLS.
func (c authCluster) sendRequest(ctx context.Context, method, url, commonName string, header http.Header, body string) (statusCode int, responseBody string) {
	GinkgoHelper()
	return c.sendRequestWithTLS(ctx, method, url, c.newClientTLS(commonName), header, body)
}

// sendRequestWithTLS sends an HTTP request. It retries while the request times out or the member is unavailable.
func (c authCluster) sendRequestWithTLS(ctx context.Context, method, url string, config *tls.Config, header http.Header, body string) (statusCode int, responseBody string) {
	GinkgoHelper()
	var response framework.Response
	err := c.Await(ctx, "a response from "+url, func(ctx context.Context) (err error) {
		request := Must(http.NewRequestWithContext(ctx, method, url, strings.NewReader(body)))
		maps.Copy(request.Header, header)
		switch response, err = SendHTTPRequest(request, config); {
		case response.Status == http.StatusServiceUnavailable, response.Status == http.StatusGatewayTimeout:
			return fmt.Errorf("%s answered %s", url, response.Body)
		case framework.Unanswered(err):
			return err
		default:
			return framework.NewPermanentError(err)
		}
	})
	Expect(err).To(Succeed())
	return response.Status, response.Body
}
