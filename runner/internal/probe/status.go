package probe

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/internal/poll"
)

// Endpoint is what one endpoint reports about itself.
type Endpoint struct {
	// Status is its response to Status.
	Status *pb.StatusResponse
	// Members is its member list. It is nil if the endpoint has no Raft state, or declined the request.
	Members []*pb.Member
	// QuotaBytes is its backend quota. It is negative if the quota is disabled, and 0 if it is unknown.
	QuotaBytes int64
}

// HasRaftState reports whether the status has the fields of a Raft member. kine leaves them all zero.
func (e Endpoint) HasRaftState() bool {
	return e.Status.GetHeader().GetMemberId() != 0 && e.Status.GetRaftTerm() > 0 && e.Status.GetRaftIndex() > 0
}

// IsEtcd reports whether the status and the member list are consistent with those of an etcd member.
// A store that emulates all of these fields cannot be distinguished from etcd.
func (e Endpoint) IsEtcd() bool {
	isMember := func(id uint64) bool {
		return id != 0 && slices.ContainsFunc(e.Members, func(m *pb.Member) bool { return m.GetID() == id })
	}
	s := e.Status
	return e.HasRaftState() && s.GetHeader().GetClusterId() != 0 && s.GetRaftAppliedIndex() > 0 && s.GetDbSizeInUse() > 0 &&
		isMember(s.GetHeader().GetMemberId()) && isMember(s.GetLeader())
}

func inspectEndpoint(ctx context.Context, url string, config *tls.Config) (endpoint Endpoint, err error) {
	conn, err := framework.Dial(url, config)
	if err != nil {
		return endpoint, err
	}
	defer conn.Close()
	// A corruption alarm makes Range fail, so the first Status precedes it.
	if _, err := readStatus(ctx, conn); err != nil {
		return endpoint, err
	}
	if endpoint.Status, err = readCurrentStatus(ctx, conn); err != nil {
		return endpoint, err
	}
	endpoint.QuotaBytes = endpoint.Status.GetDbSizeQuota()
	if !endpoint.HasRaftState() {
		return endpoint, nil
	}
	members, err := pb.NewClusterClient(conn).MemberList(ctx, &pb.MemberListRequest{})
	if framework.Unanswered(err) {
		return endpoint, describeCallError("MemberList", err)
	}
	endpoint.Members = members.GetMembers()
	if endpoint.QuotaBytes == 0 {
		endpoint.QuotaBytes = readQuotaMetric(ctx, url, config)
	}
	return endpoint, nil
}

// ReadDatabaseSize returns the largest dbSize of the members, in bytes. It retries until ctx ends.
func ReadDatabaseSize(ctx context.Context, conns []*grpc.ClientConn) (sizeBytes int64, err error) {
	err = poll.Until(ctx, poll.Options{AttemptTimeout: timeout}, func(ctx context.Context) error {
		for _, conn := range conns {
			response, err := readCurrentStatus(ctx, conn)
			if errors.Is(err, errActiveAlarm) {
				return poll.NewPermanentError(err)
			} else if err != nil {
				return err
			}
			sizeBytes = max(sizeBytes, response.GetDbSize())
		}
		return nil
	})
	return sizeBytes, err
}

var errActiveAlarm = errors.New("the store has an active alarm")

// readCurrentStatus returns the status of a member after it has applied all acknowledged writes. It fails if the
// store has an alarm. It uses the generated stubs, since etcd's client would retry and report only a timeout.
func readCurrentStatus(ctx context.Context, conn *grpc.ClientConn) (*pb.StatusResponse, error) {
	if _, err := pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte("/etcdconform/probe")}); err != nil {
		return nil, describeCallError("Range", err)
	}
	return readStatus(ctx, conn)
}

func readStatus(ctx context.Context, conn *grpc.ClientConn) (*pb.StatusResponse, error) {
	response, err := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{})
	if err != nil {
		return nil, describeCallError("Status", err)
	}
	for _, text := range response.GetErrors() {
		if strings.Contains(text, "alarm:") {
			return nil, fmt.Errorf("%w (%s): remove its cause, then run `etcdctl alarm disarm`", errActiveAlarm, strings.TrimSpace(text))
		}
	}
	return response, nil
}

func describeCallError(method string, err error) error {
	if status.Code(err) == codes.DeadlineExceeded {
		return fmt.Errorf("no answer to %s within %s", method, timeout)
	}
	return fmt.Errorf("%s failed: %s", method, status.Convert(err).Message())
}

// maxMetricsBytes bounds the response to /metrics. etcd's is about 200 KiB.
const maxMetricsBytes = 16 << 20

// readQuotaMetric returns the quota from the metrics on the client URL, or 0 if that URL does not serve them.
func readQuotaMetric(ctx context.Context, url string, config *tls.Config) int64 {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url+"/metrics", nil)
	if err != nil {
		return 0
	}
	// Unlike a client, a transport follows no redirect to another host.
	response, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(io.LimitReader(response.Body, maxMetricsBytes))
	if err != nil {
		return 0
	}
	// A quota near the maximum of int64 would overflow in the conversion.
	return int64(min(framework.Metrics(families).Sum("etcd_server_quota_backend_bytes"), 1<<62))
}
