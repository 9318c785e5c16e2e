package spec

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
)

var minimumLimits = map[string]int{"max-txn-ops": 16, "max-request-bytes": 512 << 10, "quota-backend-bytes": 32 << 20, "max-concurrent-streams": 256}

// WithMinimumLimits overrides those of the user's settings that a spec with ordinary requests cannot run under. It
// raises the limits to 16 operations in a transaction, requests of 512 KiB, a quota of 32 MiB and 256 streams, and turns
// off periodic compaction with a retention below 10 minutes. The Settings and the Tailor of config take precedence.
func WithMinimumLimits(config framework.Config) framework.Config {
	specSettings, specTailor := config.Settings, config.Tailor
	config.Tailor = func(binary binaries.Binary, values settings.Values) settings.Values {
		values = maps.Clone(values)
		for name, minimum := range minimumLimits {
			if limit := values.GetInt(name, 0); specSettings[name] == "" && limit > 0 && limit < minimum {
				values[name] = strconv.Itoa(minimum)
			}
		}
		const retention = "auto-compaction-retention"
		if duration, _ := time.ParseDuration(values[retention]); specSettings[retention] == "" && duration > 0 && duration < 10*time.Minute {
			values[retention] = "0"
		}
		if specTailor != nil {
			return specTailor(binary, values)
		}
		return values
	}
	return config
}

// WithSkipOnRequestLimit is for a connection to a store of --endpoints, whose limits are unknown. If that store rejects
// a request as too large, the error makes the spec a skip instead of a failure. It has no effect on a spec's own cluster.
func WithSkipOnRequestLimit(store *env.Store) grpc.DialOption {
	return grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, request, response any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		err := invoke(ctx, method, request, response, conn, options...)
		if cause := rpctypes.Error(err); store.Cluster == nil && (errors.Is(cause, rpctypes.ErrTooManyOps) || errors.Is(cause, rpctypes.ErrRequestTooLarge) ||
			strings.HasPrefix(status.Convert(err).Message(), "grpc: received message larger than max")) {
			return fmt.Errorf("a request above the store's limit (%w) is %w", cause, framework.ErrUnsupported)
		}
		return err
	})
}
