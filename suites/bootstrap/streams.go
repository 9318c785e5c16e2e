package bootstrap

import (
	"context"
	"fmt"
	"io"
	"math"
	"strconv"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/net/http2"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

const (
	streamLimitSetting = "max-concurrent-streams"
	// concurrentStreamCount exceeds 250, which is the default limit of Go's HTTP/2 server.
	concurrentStreamCount = 300
)

func registerStreamSpecs() {
	// A TLS port that serves both HTTP and gRPC uses Go's HTTP/2 server, to which etcd must pass its limit. Whether
	// that works depends on the Go version and the build tags of the binary.
	Describe("On one TLS connection, a member", NeedsMutualTLS, func() {
		It("has no practical limit on concurrent streams by default", ID("bootstrap.streams.default-limit"), func(ctx SpecContext) {
			// The default is math.MaxUint32, which 3.7 lowers to math.MaxInt32 for Go's server.
			expectStreamLimit(ctx, framework.Omit, math.MaxInt32, math.MaxUint32)
		})

		It("allows as many concurrent streams as --max-concurrent-streams says", ID("bootstrap.streams.configured-limit"), func(ctx SpecContext) {
			expectStreamLimit(ctx, strconv.Itoa(concurrentStreamCount), concurrentStreamCount, concurrentStreamCount)
		})
	})
}

// expectStreamLimit starts a member with settingValue as its stream limit. It checks that each client port advertises
// a limit from minLimit to maxLimit, and that concurrentStreamCount watches work on one connection.
func expectStreamLimit(ctx context.Context, settingValue string, minLimit, maxLimit uint32) {
	GinkgoHelper()
	// Releases before 3.5.5 lack the setting, and have Go's limit.
	env.RequireSettings(settings.Values{streamLimitSetting: strconv.Itoa(concurrentStreamCount)})
	c := env.NewCluster(ctx, framework.Config{})
	m := c.Member(0)
	m.Settings[streamLimitSetting] = settingValue
	Expect(c.StartAll(ctx)).To(Succeed())

	// A stream above the limit blocks without an error.
	timeout := c.Config().Patience()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for _, p := range listClientPorts(c, m) {
		if limit := Must(p.readStreamLimit(ctx)); limit < minLimit || limit > maxLimit {
			env.RecordFinding(fmt.Errorf("%s advertises a limit of %d concurrent HTTP/2 streams, expected a limit in [%d, %d]", p, limit, minLimit, maxLimit))
		}
	}

	const key = "key"
	client := pb.NewWatchClient(Must(m.Dial()))
	var streams []pb.Watch_WatchClient
	for index := range concurrentStreamCount {
		stream, err := client.Watch(ctx)
		Expect(err).To(Succeed(), "%s accepted only %d of %d concurrent streams on one connection in %s", m, index, concurrentStreamCount, timeout)
		Expect(stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: []byte(key)}}})).To(Succeed())
		streams = append(streams, stream)
	}
	for index, stream := range streams {
		Expect(stream.Recv()).To(HaveField("Created", true), "the first response on stream %d", index)
	}
	value := writeRandomValues(ctx, c, m, key)[key]
	for index, stream := range streams {
		Expect(Must(stream.Recv()).Events).To(ContainElement(HaveField("Kv.Value", []byte(value))), "the events on stream %d", index)
	}
}

// readStreamLimit returns SETTINGS_MAX_CONCURRENT_STREAMS from the port's first HTTP/2 frame, or math.MaxUint32 if the
// frame sets no limit.
func (p port) readStreamLimit(ctx context.Context) (uint32, error) {
	conn, err := p.dialTLS(ctx, p.newValidTLS())
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if _, err := io.WriteString(conn, http2.ClientPreface); err != nil {
		return 0, err
	}
	frame, err := http2.NewFramer(conn, conn).ReadFrame()
	if err != nil {
		return 0, fmt.Errorf("reading the first HTTP/2 frame from %s: %w", p, err)
	}
	settingsFrame, isSettings := frame.(*http2.SettingsFrame)
	if !isSettings {
		return 0, fmt.Errorf("the first HTTP/2 frame from %s is %s, expected SETTINGS", p, frame.Header().Type)
	}
	if limit, hasLimit := settingsFrame.Value(http2.SettingMaxConcurrentStreams); hasLimit {
		return limit, nil
	}
	return math.MaxUint32, nil
}
