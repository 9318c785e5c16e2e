package framework_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/etcdtest"
	"github.com/etcdconform/etcdconform/framework/settings"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
)

func BenchmarkStartWriteClose(b *testing.B) {
	binary := etcdtest.Binary(b, "3.7")
	for _, members := range []int{1, 3, 5, 9} {
		b.Run(fmt.Sprintf("members=%d", members), func(b *testing.B) {
			benchmarkStartWriteClose(b, framework.Config{Members: members, Binary: binary})
		})
	}
}

// BenchmarkStartWithProxies measures a start, one write and Close, with and without proxies. The last case is
// the default of the command up.
func BenchmarkStartWithProxies(b *testing.B) {
	binary := etcdtest.Binary(b, "3.7")
	for _, members := range []int{1, 3} {
		for _, variant := range []struct {
			name   string
			config framework.Config
		}{
			{"direct", framework.Config{}},
			{"client-proxies", framework.Config{ClientFaults: true}},
			{"all-faults", framework.Config{ClientFaults: true, Faults: true, DiskFaults: framework.FaultPowerLoss.CheckAvailable(nil) == nil}},
		} {
			variant.config.Members, variant.config.Binary = members, binary
			b.Run(fmt.Sprintf("members=%d/%s", members, variant.name), func(b *testing.B) { benchmarkStartWriteClose(b, variant.config) })
		}
	}
}

func benchmarkStartWriteClose(b *testing.B, config framework.Config) {
	for b.Loop() {
		c, err := framework.Start(b.Context(), config)
		require.NoError(b, err)
		_, err = c.Client().Put(b.Context(), "key", "value")
		require.NoError(b, err)
		require.NoError(b, c.Close())
	}
}

func BenchmarkFiftyConcurrentClusters(b *testing.B) {
	config := framework.Config{Members: 3, Binary: etcdtest.Binary(b, "3.7")}
	for b.Loop() {
		clusters := make([]*framework.Cluster, 50)
		var starts errgroup.Group
		for i := range clusters {
			starts.Go(func() (err error) {
				if clusters[i], err = framework.Start(b.Context(), config); err == nil {
					_, err = clusters[i].Client().Put(b.Context(), "key", "value")
				}
				return err
			})
		}
		err := starts.Wait()
		for _, c := range clusters {
			if c != nil {
				err = errors.Join(err, c.Close())
			}
		}
		require.NoError(b, err)
	}
}

// BenchmarkLargeDatabase grows one member to three through learners, and then upgrades them.
func BenchmarkLargeDatabase(b *testing.B) {
	older, newer := etcdtest.Binary(b, "3.6"), etcdtest.Binary(b, "3.7")
	value := strings.Repeat("x", 1<<20)
	for _, megabytes := range []int{100, 1000} {
		b.Run(fmt.Sprintf("MiB=%d", megabytes), func(b *testing.B) {
			for b.Loop() {
				ctx := b.Context()
				c := etcdtest.Start(b, framework.Config{Binary: older, Settings: settings.Values{"snapshot-count": "20", "snapshot-catchup-entries": "10"}})
				phase := func(unit string, work func() error) {
					start := time.Now()
					require.NoError(b, work(), unit)
					b.ReportMetric(time.Since(start).Seconds(), unit)
				}
				phase("s/fill", func() (err error) {
					for i := 0; i < megabytes && err == nil; i++ {
						_, err = c.Client().Put(ctx, fmt.Sprint("key/", i), value)
					}
					return err
				})
				phase("s/grow", func() error { return c.GrowTo(ctx, 3) })
				phase("s/upgrade", func() error { return c.Roll(ctx, newer) })
				for _, m := range c.Members() {
					response, err := m.Client().Get(ctx, "key/", clientv3.WithPrefix(), clientv3.WithCountOnly())
					require.NoError(b, err)
					require.EqualValues(b, megabytes, response.Count)
				}
				require.NoError(b, c.Close())
			}
		})
	}
}
