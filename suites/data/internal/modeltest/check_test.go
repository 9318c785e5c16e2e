package modeltest

import (
	"encoding/json/v2"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"

	"github.com/etcdconform/etcdconform/internal/kvmodel"
)

const (
	a1 = `{key:"a" value:"x" create_revision:2 mod_revision:2 version:1}`
	b1 = `{key:"b" value:"x" create_revision:3 mod_revision:3 version:1 lease:7}`
	a2 = `{key:"a" value:"y" create_revision:2 mod_revision:4 version:2}`
)

// checkResponse takes the request as the JSON of a kvmodel.Request, and the response in protobuf's text format.
func checkResponse(t *testing.T, checker *Checker, kind, request, response string, err error) error {
	t.Helper()
	decoded, message := kvmodel.Request{Kind: kvmodel.Kind(strings.TrimSuffix(kind, "_range"))}, &pb.ResponseOp{}
	require.NoError(t, json.Unmarshal([]byte("{"+request+"}"), &decoded, json.RejectUnknownMembers(true)))
	require.NoError(t, prototext.Unmarshal(fmt.Appendf(nil, "response_%s{%s}", kind, response), message))
	return checker.CheckResponse(decoded, message, err)
}

// newSampleChecker returns a checker that is at revision 4 with a2 and b1, and compacted at 3.
func newSampleChecker(t *testing.T) *Checker {
	s := &Checker{Revision: 1, CompactRevision: 3, Leases: []int64{7}}
	for i, request := range []string{`"key":"a","value":"x"`, `"key":"b","value":"x","lease":7`, `"key":"a","value":"y"`} {
		if err := checkResponse(t, s, "put", request, fmt.Sprintf("header{revision:%d}", i+2), nil); err != nil {
			t.Fatal(err)
		}
	}
	return s
}

func TestCheck(t *testing.T) {
	const all, same, next = `"key":"a","end":"z"`, `header{revision:4} `, `header{revision:5} `
	absent := fmt.Sprintf(`"if":[{"key":"c","target":%d}]`, kvmodel.FieldVersion)
	for name, c := range map[string]struct {
		kind, request, response string
		allowsMissingLease      bool
		err                     error
		shared                  bool
		// expectedMessage is empty for a correct response.
		expectedMessage string
	}{
		"range":                    {kind: "range", request: all, response: same + "count:2 kvs" + a2 + "kvs" + b1},
		"missing key":              {kind: "range", request: all, response: same + "count:2 kvs" + a2, expectedMessage: "must get"},
		"stale value":              {kind: "range", request: `"key":"a"`, response: same + "count:1 kvs" + a1, expectedMessage: "must get"},
		"end is excluded":          {kind: "range", request: `"key":"a","end":"b"`, response: same + "count:1 kvs" + a2},
		"backwards":                {kind: "range", request: `"key":"b","end":"a"`, response: same},
		"limit":                    {kind: "range", request: all + `,"limit":1`, response: same + "count:2 more:true kvs" + a2},
		"limit without more":       {kind: "range", request: all + `,"limit":1`, response: same + "count:2 kvs" + a2, expectedMessage: "must get"},
		"count only":               {kind: "range", request: all + `,"limit":1,"options":{"CountOnly":true}`, response: same + "count:2"},
		"keys only":                {kind: "range", request: `"key":"b","options":{"KeysOnly":true}`, response: same + `count:1 kvs{key:"b" create_revision:3 mod_revision:3 version:1 lease:7}`},
		"keys only, no lease":      {kind: "range", request: `"key":"b","options":{"KeysOnly":true}`, response: same + `count:1 kvs{key:"b" create_revision:3 mod_revision:3 version:1}`, expectedMessage: "must get"},
		"keys only, lease excused": {kind: "range", request: `"key":"b","options":{"KeysOnly":true}`, response: same + `count:1 kvs{key:"b" create_revision:3 mod_revision:3 version:1}`, allowsMissingLease: true},
		"keys only, wrong lease":   {kind: "range", request: `"key":"b","options":{"KeysOnly":true}`, response: same + `count:1 kvs{key:"b" create_revision:3 mod_revision:3 version:1 lease:8}`, expectedMessage: "must get"},
		"wrong response type":      {kind: "txn", request: `"then":[{"kind":"range","key":"c"}]`, response: same + "succeeded:true responses{response_put{}}", expectedMessage: "must get"},
		"keys with values":         {kind: "range", request: `"key":"b","options":{"KeysOnly":true}`, response: same + "count:1 kvs" + b1, expectedMessage: "must get"},
		"filter":                   {kind: "range", request: all + `,"options":{"MaxModified":3}`, response: same + "count:2 kvs" + b1},
		"sorted":                   {kind: "range", request: all + `,"options":{"SortOrder":1}`, response: same + "count:2 kvs" + b1 + "kvs" + a2},
		"sorted wrongly":           {kind: "range", request: all + `,"options":{"SortOrder":-1}`, response: same + "count:2 kvs" + b1 + "kvs" + a2, expectedMessage: "must get"},
		"either of a tie":          {kind: "range", request: all + fmt.Sprintf(`,"revision":3,"limit":1,"options":{"SortOrder":1,"SortTarget":%d}`, kvmodel.FieldValue), response: same + "count:2 more:true kvs" + b1},
		"old revision":             {kind: "range", request: `"key":"a","revision":3`, response: same + "count:1 kvs" + a1},
		"compacted":                {kind: "range", request: `"key":"a","revision":2`, err: rpctypes.ErrGRPCCompacted},
		"compacted, served":        {kind: "range", request: `"key":"a","revision":2`, response: same, expectedMessage: "must be refused"},
		"compacted early":          {kind: "range", request: `"key":"a","revision":3`, err: rpctypes.ErrGRPCCompacted, expectedMessage: "must succeed"},
		"others compacted":         {kind: "range", request: `"key":"a","revision":3`, err: rpctypes.ErrGRPCCompacted, shared: true},
		"wrong error":              {kind: "range", request: `"key":"a","revision":5`, err: rpctypes.ErrGRPCCompacted, expectedMessage: "future revision"},
		"previous value":           {kind: "put", request: `"key":"a","previous":true`, response: next + "prev_kv" + a2},
		"no new revision":          {kind: "put", request: `"key":"a"`, response: same, shared: true, expectedMessage: "at revision 5"},
		"revision jumps":           {kind: "put", request: `"key":"a"`, response: "header{revision:9}", expectedMessage: "at revision 5"},
		"others wrote":             {kind: "put", request: `"key":"a"`, response: "header{revision:9}", shared: true},
		"unknown lease":            {kind: "put", request: `"key":"a","lease":8`, err: rpctypes.ErrGRPCLeaseNotFound},
		"no value to keep":         {kind: "put", request: `"key":"c","ignoreValue":true`, err: rpctypes.ErrGRPCKeyNotFound},
		"delete":                   {kind: "delete_range", request: all + `,"previous":true`, response: next + "deleted:2 prev_kvs" + a2 + "prev_kvs" + b1},
		"idle delete counts":       {kind: "delete_range", request: `"key":"c"`, response: next, expectedMessage: "at revision 4"},
		"absent has version":       {kind: "txn", request: absent, response: same + "succeeded:true"},
		"absent lacks value":       {kind: "txn", request: fmt.Sprintf(`"if":[{"key":"c","value":"x","target":%d,"operator":%d}]`, kvmodel.FieldValue, kvmodel.NotEqual), response: same},
		"all must compare":         {kind: "txn", request: fmt.Sprintf(`"if":[{%s,"lease":7,"target":%d}]`, all, kvmodel.FieldLease), response: same + "succeeded:true", expectedMessage: "must get"},
		"reads own write": {
			kind: "txn", request: `"then":[{"kind":"put","key":"b","ignoreValue":true,"ignoreLease":true},{"kind":"range","key":"b"}]`,
			response: next + `succeeded:true responses{response_put{}}
				responses{response_range{count:1 kvs{key:"b" value:"x" create_revision:3 mod_revision:5 version:2 lease:7}}}`,
		},
		"nested comparison sees the start": {
			kind: "txn", request: `"then":[{"kind":"put","key":"c"},{"kind":"txn",` + absent + `}]`,
			response: next + `succeeded:true responses{response_put{}} responses{response_txn{succeeded:true}}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSampleChecker(t)
			s.Shared, s.AllowKeysOnlyWithoutLease = c.shared, c.allowsMissingLease
			err := checkResponse(t, s, c.kind, c.request, c.response, c.err)
			if (err == nil) != (c.expectedMessage == "") || err != nil && !strings.Contains(err.Error(), c.expectedMessage) {
				t.Errorf("expected an error with %q, actual %v", c.expectedMessage, err)
			}
		})
	}
}

// A live store is safe only if no request reaches outside the prefix, or can be refused for a read in a transaction.
func TestGeneratedRequestsAreSafeOnALiveStore(t *testing.T) {
	s := &Checker{Revision: 1, Leases: []int64{7}}
	g := Generator{Rand: rand.New(rand.NewPCG(1, 2)), Checker: s, Prefix: "/p/", RevokedLease: 8}
	for range 2000 {
		request := g.GenerateRequest()
		op := kvmodel.EncodeRequest(request)
		err := protorange.Range(op.ProtoReflect(), func(path protopath.Values) error {
			last := path.Index(-1)
			if last.Step.Kind() != protopath.FieldAccessStep {
				return nil
			}
			switch field := last.Step.FieldDescriptor().Name(); {
			case field == "revision" && op.GetRequestTxn() != nil:
				return fmt.Errorf("%s is set", path.Path)
			case field != "key" && field != "range_end":
			case !strings.HasPrefix(string(last.Value.Bytes()), "/p/") && (field == "key" || string(last.Value.Bytes()) != "/p0"):
				return fmt.Errorf("%s leaves the prefix", path.Path)
			}
			return nil
		})
		if err != nil {
			t.Fatalf("%v in %s", err, formatMessage(op))
		}
		if result, changes := s.store.Execute(&request, s.Revision, nil); len(changes) > 0 && s.listExpectedErrors(&request, &result) == nil {
			s.store.Record(changes...)
			s.Revision, s.writeRevisions = result.Revision, append(s.writeRevisions, result.Revision)
		}
	}
	if len(s.writeRevisions) < 400 {
		t.Errorf("only %d of 2000 requests wrote anything", len(s.writeRevisions))
	}
}
