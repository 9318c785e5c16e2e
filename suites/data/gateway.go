package data

import (
	"context"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerGatewaySpecs() {
	Describe("The HTTP gateway", func() {
		It("serves the same keys and transactions as gRPC, with bytes in base64 and numbers as text", ID("data.gateway.keys"), func(ctx SpecContext) {
			g := startGateway(ctx)
			g.postAndDecode(ctx, "kv/put", `{"key": "aw==", "value": "AP8="}`)
			Expect(listAllPairs(ctx, g.Client())).To(HaveExactElements("k=\x00\xff"))
			putKey(ctx, g.Client(), "l", "v")
			page := g.postAndDecode(ctx, "kv/range", `{"key": "aw==", "range_end": "AA==", "limit": 1, "sort_order": "DESCEND"}`)
			Expect(page["kvs"]).To(MatchJSON(`[{"key": "bA==", "value": "dg==", "create_revision": "3", "mod_revision": "3", "version": "1"}]`))
			Expect(page["count"]).To(MatchJSON(`"2"`))

			g.postAndDecode(ctx, "kv/txn", `{"compare": [{"key": "aw==", "target": "VERSION", "result": "EQUAL", "version": "1"}],
			"success": [{"requestPut": {"key": "aw==", "value": "dg=="}}]}`)
			Expect(g.postAndDecode(ctx, "kv/deleterange", `{"key": "bA=="}`)["deleted"]).To(MatchJSON(`"1"`))
			Expect(listAllPairs(ctx, g.Client())).To(HaveExactElements("k=v"))
		})

		It("serves leases, locks and elections", ID("data.gateway.leases"), func(ctx SpecContext) {
			g := startGateway(ctx)
			// The id does not fit a JSON reader's floating-point number.
			const id = `"9007199254740993"`
			Expect(g.postAndDecode(ctx, "lease/grant", `{"TTL": 600, "ID": `+id+`}`)["ID"]).To(MatchJSON(id))
			Expect(g.postAndDecode(ctx, "lease/timetolive", `{"ID": `+id+`}`)["grantedTTL"]).To(MatchJSON(`"600"`))
			Expect(string(g.postAndDecode(ctx, "lease/keepalive", `{"ID": `+id+`}`)["result"])).To(MatchRegexp(`"TTL":\s*"600"`))

			key := g.postAndDecode(ctx, "lock/lock", `{"name": "bA==", "lease": `+id+`}`)["key"]
			g.postAndDecode(ctx, "election/campaign", `{"name": "ZQ==", "value": "dg==", "lease": `+id+`}`)
			Expect(listAllPairs(ctx, g.Client())).To(HaveExactElements("e/20000000000001=v", "l/20000000000001="))
			g.postAndDecode(ctx, "lock/unlock", `{"key": `+string(key)+`}`)
			Expect(listAllPairs(ctx, g.Client())).To(And(HaveLen(1), HaveExactElements("e/20000000000001=v")), "after the lock was released")
			Expect(string(g.postAndDecode(ctx, "election/observe", `{"name": "ZQ=="}`)["result"])).To(MatchRegexp(`"value":\s*"dg=="`))
			g.postAndDecode(ctx, "lease/revoke", `{"ID": `+id+`}`)
			Expect(listAllPairs(ctx, g.Client())).To(BeEmpty(), "after the lease was revoked")
		})

		It("streams a watch", ID("data.gateway.watch"), func(ctx SpecContext) {
			g := startGateway(ctx)
			_, next := g.postRequest(ctx, "watch", `{"create_request": {"key": "aw=="}}`)
			receive := func() *pb.WatchResponse {
				GinkgoHelper()
				response := &pb.WatchResponse{}
				Expect(protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(next()["result"], response)).To(Succeed())
				return response
			}
			Expect(receive().Created).To(BeTrue(), "the first message must confirm the watch")
			for _, value := range []string{"1", "2"} {
				putKey(ctx, g.Client(), "k", value)
				Expect(receive().Events).To(HaveExactElements(HaveField("Kv.Value", BeEquivalentTo(value))))
			}
		})

		It("answers a bad request with its HTTP status and gRPC code", ID("data.gateway.errors"), func(ctx SpecContext) {
			g := startGateway(ctx)
			for _, c := range []struct {
				path, body string
				status     int
				code       codes.Code
			}{
				{"kv/put", `{"key": `, http.StatusBadRequest, codes.InvalidArgument},
				{"kv/put", `{"key": "not base64!"}`, http.StatusBadRequest, codes.InvalidArgument},
				{"kv/put", `{"value": "dg=="}`, http.StatusBadRequest, codes.InvalidArgument},
				{"kv/put", `{"key": "aw==", "lease": "7"}`, http.StatusNotFound, codes.NotFound},
				{"kv/range", `{"key": "aw==", "revision": "99"}`, http.StatusBadRequest, codes.OutOfRange},
			} {
				actual, next := g.postRequest(ctx, c.path, c.body)
				Expect(actual).To(Equal(c.status), "the status of %s with %s", c.path, c.body)
				Expect(string(next()["code"])).To(Equal(strconv.Itoa(int(c.code))), "the code of %s with %s", c.path, c.body)
			}
			Expect(listAllPairs(ctx, g.Client())).To(BeEmpty())
		})
	})
}

type gatewayClient struct{ *framework.Member }

// jsonObject is one JSON response, by field.
type jsonObject map[string]json.RawMessage

func startGateway(ctx context.Context) gatewayClient {
	GinkgoHelper()
	return gatewayClient{startCluster(ctx, framework.Config{Settings: settings.Values{"enable-grpc-gateway": "true"}}).Member(0)}
}

// postRequest returns the HTTP status, and a function that decodes the next object of the response.
func (g gatewayClient) postRequest(ctx context.Context, path, body string) (int, func() jsonObject) {
	GinkgoHelper()
	request := Must(http.NewRequestWithContext(ctx, http.MethodPost, g.HTTPURL()+"/v3/"+path, strings.NewReader(body)))
	response := Must(g.HTTP().Do(request)) //nolint:bodyclose // It is closed with the spec.
	DeferCleanup(func() { response.Body.Close() })
	decoder := json.NewDecoder(response.Body)
	return response.StatusCode, func() (next jsonObject) {
		GinkgoHelper()
		Expect(decoder.Decode(&next)).To(Succeed(), "the answer to %s (%s) must be JSON", path, response.Status)
		return next
	}
}

// postAndDecode returns the first object of the response, and asserts that its status is 200.
func (g gatewayClient) postAndDecode(ctx context.Context, path, body string) jsonObject {
	GinkgoHelper()
	actual, next := g.postRequest(ctx, path, body)
	response := next()
	Expect(actual).To(Equal(http.StatusOK), "the status of %s, which answered %s", path, response)
	return response
}
