package resources

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

const (
	applyCount       = "etcd_server_apply_duration_seconds_count"
	requestCount     = "etcd_server_request_duration_seconds_count"
	rangeCount       = "etcd_server_range_duration_seconds_count"
	slowApplyCounter = "etcd_server_slow_apply_total"
	clientRequests   = "etcd_server_client_requests_total"
)

var metricsKey = []byte("key")

func registerRequestMetricSpecs() {
	Describe("A member's metrics count", func() {
		It("each request once, by its type and its result", ID("resources.metrics.requests"), NeedsMutualTLS, func(ctx SpecContext) {
			const maxRequestBytes = 512 << 10
			o := startObserver(ctx, newStableConfig(settings.Values{
				"bcrypt-cost": "4", "auth-token": "simple", "client-cert-auth": "true", "warning-apply-duration": "1h", "max-request-bytes": strconv.Itoa(maxRequestBytes),
			}))
			kv := pb.NewKVClient(o.Conn())
			expectProposalsCounted(ctx, o)

			o.expectDeltas(ctx, "a read", expectations{
				rangeCount + " success=true": exactly(1), requestCount + " type=Range success=true": exactly(1), applyCount: exactly(0), slowApplyCounter: exactly(0),
			}, func() { Must(kv.Range(ctx, &pb.RangeRequest{Key: metricsKey})) })
			o.expectDeltas(ctx, "a transaction of two reads", expectations{
				requestCount + " type=ReadonlyTxn success=true": exactly(1), "etcd_mvcc_range_total": exactly(2), applyCount: exactly(0), slowApplyCounter: exactly(0),
			}, func() { Must(kv.Txn(ctx, newReadTransaction(0))) })
			o.expectDeltas(ctx, "reads of a future revision", expectations{
				rangeCount + " success=false": exactly(1), requestCount + " type=Range success=false": exactly(1),
				requestCount + " type=ReadonlyTxn success=false": exactly(1), requestCount + " success=true": exactly(0),
			}, func() {
				Expect(GetError(kv.Range(ctx, &pb.RangeRequest{Key: metricsKey, Revision: 1000}))).To(FailWith(rpctypes.ErrFutureRev))
				Expect(GetError(kv.Txn(ctx, newReadTransaction(1000)))).To(FailWith(rpctypes.ErrFutureRev))
			})
			o.expectDeltas(ctx, "a put with an unknown lease", expectations{applyCount + " op=Put success=false": exactly(1), applyCount: exactly(1)}, func() {
				Expect(GetError(kv.Put(ctx, &pb.PutRequest{Key: metricsKey, Lease: 1}))).To(FailWith(rpctypes.ErrLeaseNotFound))
			})
			o.expectDeltas(ctx, "a put above max-request-bytes", expectations{requestCount + " type=Put": exactly(1), applyCount: exactly(0)}, func() {
				before := Must(o.readScrape(ctx))
				Expect(GetError(kv.Put(ctx, &pb.PutRequest{Key: metricsKey, Value: make([]byte, maxRequestBytes)}))).To(FailWith(rpctypes.ErrRequestTooLarge))
				// etcd updates the histogram before it responds.
				err := checkSeries(before, Must(o.readScrape(ctx)), expectations{requestCount + " type=Put success=true": exactly(0)})
				env.RecordFinding(NewViolation(codeRefusalCountsAsSuccess, err))
			})

			for label, callCtx := range map[string]context.Context{
				"unknown": ctx, "3.99": metadata.AppendToOutgoingContext(ctx, rpctypes.MetadataClientAPIVersionKey, "3.99"),
			} {
				selector := clientRequests + " client_api_version=" + label
				o.expectDeltas(ctx, "calls with the API version "+label, expectations{selector + " type=unary": exactly(1), selector + " type=stream": exactly(1)}, func() {
					Must(kv.Range(callCtx, &pb.RangeRequest{Key: metricsKey}))
					Must(pb.NewWatchClient(o.Conn()).Watch(callCtx))
				})
			}
		})

		It("the requests that exceed --warning-apply-duration", ID("resources.metrics.slow-requests"), func(ctx SpecContext) {
			if runtime.GOOS == "windows" {
				env.Skip(env.SkipTarget, "the clock of Windows is too coarse to measure a request")
			}
			o := startObserver(ctx, newStableConfig(settings.Values{"warning-apply-duration": "1ns"}))
			kv, expected := pb.NewKVClient(o.Conn()), expectations{slowApplyCounter: exactly(1)}
			o.expectDeltas(ctx, "a slow put", expected, func() { Must(kv.Put(ctx, &pb.PutRequest{Key: metricsKey})) })
			o.expectDeltas(ctx, "a slow read", expected, func() { Must(kv.Range(ctx, &pb.RangeRequest{Key: metricsKey})) })
			o.expectDeltas(ctx, "a slow transaction", expected, func() { Must(kv.Txn(ctx, newReadTransaction(0))) })
		})
	})

	It("A member refuses a call whose API version is not UTF-8, and still serves its metrics", ID("resources.metrics.invalid-label"), NeedsMutualTLS, func(ctx SpecContext) {
		o := startObserver(ctx, framework.Config{})
		o.AllowCrash()
		// A gRPC client does not send such metadata.
		client := &http.Client{Transport: &http.Transport{TLSClientConfig: Must(o.cluster.ClientTLS()), ForceAttemptHTTP2: true}}
		defer client.CloseIdleConnections()
		for _, method := range []string{pb.Maintenance_Status_FullMethodName, pb.Lease_LeaseKeepAlive_FullMethodName} {
			const emptyMessage = "\x00\x00\x00\x00\x00"
			request := Must(http.NewRequestWithContext(ctx, http.MethodPost, o.ClientURL()+method, bytes.NewBufferString(emptyMessage)))
			request.Header.Set("Content-Type", "application/grpc")
			request.Header.Set(rpctypes.MetadataClientAPIVersionKey, "3.\xff")
			response, err := client.Do(request)
			if err != nil {
				exit := Must(o.AwaitExit(ctx))
				if strings.Contains(exit.Reason, "is not valid UTF-8") {
					FailWithCode(codeInvalidLabelCrash, "calling %s: %w", method, exit)
				}
				Fail(fmt.Sprintf("calling %s: %v", method, exit))
			}
			Must(io.Copy(io.Discard, response.Body))
			Expect(response.Body.Close()).To(Succeed())
			Expect(cmp.Or(response.Trailer.Get("Grpc-Status"), response.Header.Get("Grpc-Status"))).To(Equal(fmt.Sprintf("%d", codes.InvalidArgument)), "the gRPC code of %s", method)
		}
		o.expectValues(ctx, "a leader", expectations{"etcd_server_has_leader": exactly(1)})
	})
}

func newReadTransaction(revision int64) *pb.TxnRequest {
	read := &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: metricsKey, Revision: revision}}}
	return &pb.TxnRequest{Success: []*pb.RequestOp{read, read}}
}

// expectProposalsCounted makes one proposal of each type. It leaves auth disabled.
func expectProposalsCounted(ctx context.Context, o observer) {
	GinkgoHelper()
	kv, leases, auth := pb.NewKVClient(o.Conn()), pb.NewLeaseClient(o.Conn()), pb.NewAuthClient(o.Conn())
	const name, leaseID, leaseTTL = "root", 1, 1234
	expected := expectations{"etcd_debugging_lease_ttl_total_sum": exactly(leaseTTL), applyCount + " success=false": exactly(0), slowApplyCounter: exactly(0)}
	expectCounted := func(label string, err error) {
		GinkgoHelper()
		Expect(err).NotTo(HaveOccurred(), "the request %s", label)
		expected[applyCount+" version=v3 success=true op="+label] = exactly(1)
		expected[requestCount+" success=true type="+label] = exactly(1)
	}
	start := time.Now()
	o.expectDeltas(ctx, "one proposal of each type", expected, func() {
		put := &pb.PutRequest{Key: metricsKey}
		expectCounted("Put", GetError(kv.Put(ctx, put)))
		expectCounted("DeleteRange", GetError(kv.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: metricsKey})))
		expectCounted("Txn", GetError(kv.Txn(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: put}}}})))
		expectCounted("Compaction", GetError(kv.Compact(ctx, &pb.CompactionRequest{Revision: 2, Physical: true})))
		expectCounted("LeaseGrant", GetError(leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: leaseID, TTL: leaseTTL})))
		expectCounted("LeaseRevoke", GetError(leases.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: leaseID})))
		expectCounted("Alarm", GetError(pb.NewMaintenanceClient(o.Conn()).Alarm(ctx, &pb.AlarmRequest{})))
		expectCounted("AuthUserAdd", GetError(auth.UserAdd(ctx, &pb.AuthUserAddRequest{Name: name})))
		expectCounted("AuthUserChangePassword", GetError(auth.UserChangePassword(ctx, &pb.AuthUserChangePasswordRequest{Name: name, Password: name})))
		expectCounted("AuthRoleAdd", GetError(auth.RoleAdd(ctx, &pb.AuthRoleAddRequest{Name: name})))
		expectCounted("AuthRoleGrantPermission", GetError(auth.RoleGrantPermission(ctx, &pb.AuthRoleGrantPermissionRequest{Name: name, Perm: &authpb.Permission{Key: metricsKey}})))
		expectCounted("AuthUserGrantRole", GetError(auth.UserGrantRole(ctx, &pb.AuthUserGrantRoleRequest{User: name, Role: name})))
		expectCounted("AuthUserGet", GetError(auth.UserGet(ctx, &pb.AuthUserGetRequest{Name: name})))
		expectCounted("AuthRoleGet", GetError(auth.RoleGet(ctx, &pb.AuthRoleGetRequest{Role: name})))
		expectCounted("AuthUserList", GetError(auth.UserList(ctx, &pb.AuthUserListRequest{})))
		expectCounted("AuthRoleList", GetError(auth.RoleList(ctx, &pb.AuthRoleListRequest{})))
		expectCounted("AuthEnable", GetError(auth.AuthEnable(ctx, &pb.AuthEnableRequest{})))
		expectCounted("Authenticate", GetError(auth.Authenticate(ctx, &pb.AuthenticateRequest{Name: name, Password: name})))
		expectCounted("AuthDisable", GetError(auth.AuthDisable(ctx, &pb.AuthDisableRequest{})))
		expectCounted("AuthRoleRevokePermission", GetError(auth.RoleRevokePermission(ctx, &pb.AuthRoleRevokePermissionRequest{Role: name, Key: metricsKey})))
		expectCounted("AuthUserRevokeRole", GetError(auth.UserRevokeRole(ctx, &pb.AuthUserRevokeRoleRequest{Name: name, Role: name})))
		expectCounted("AuthRoleDelete", GetError(auth.RoleDelete(ctx, &pb.AuthRoleDeleteRequest{Role: name})))
		expectCounted("AuthUserDelete", GetError(auth.UserDelete(ctx, &pb.AuthUserDeleteRequest{Name: name})))
		// The requests are sequential, so their durations add up to less than the elapsed time.
		elapsed := interval{0, time.Since(start).Seconds()}
		expected["etcd_server_apply_duration_seconds_sum version=v3"], expected["etcd_server_request_duration_seconds_sum"] = elapsed, elapsed
	})
	if o.Version().Has(fixtures.AuthStatus) {
		revision := Must(auth.AuthStatus(ctx, &pb.AuthStatusRequest{})).AuthRevision
		o.expectValues(ctx, "the auth status", expectations{"etcd_debugging_auth_revision": exactly(float64(revision)), requestCount + " type=AuthStatus": exactly(1)})
	}
}
