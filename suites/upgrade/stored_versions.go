package upgrade

import (
	"context"
	"errors"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/bbolt"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerStoredVersionSpecs() {
	// The next minor may not exist yet, so these specs write the records that it would leave in the database.
	Describe("A member whose database records", func() {
		It("a downgrade to its minor ends that downgrade once every member runs that minor", ID("upgrade.stored.ends-downgrade"), func(ctx SpecContext) {
			env.SkipUnlessSupported(fixtures.DowngradeValidation)
			c := env.StartCluster(ctx, framework.Config{Settings: settings.Values{"downgrade-check-time": "100ms"}})
			m, learner := c.Member(0), Must(c.Prepare())
			majorMinor := m.Version().MajorMinor()
			Expect(c.AwaitStorageVersion(ctx, majorMinor)).To(Succeed())
			Expect(c.RegisterLearner(ctx, learner)).To(Succeed())
			putClusterRecord(ctx, m, "downgrade", fmt.Sprintf(`{"target-version":"%s.0","enabled":true}`, majorMinor))
			Expect(m.Start(ctx)).To(Succeed())
			Consistently(ctx, func() bool { return RetryIdempotentCall(ctx, c, m.IsDowngradeEnabled) }, "1s", "200ms").
				Should(BeTrue(), "whether the downgrade is enabled while the version of a learner is unknown")

			Expect(c.Remove(ctx, learner)).To(Succeed())
			Eventually(ctx, m.IsDowngradeEnabled).Should(BeFalse(), "whether the downgrade is enabled after the learner was removed")
			Expect(m.Versions(ctx)).To(HaveField("Cluster", majorMinor+".0"))
		})

		It("the cluster version of the next minor refuses to start", ID("upgrade.stored.refuses-next-minor"), func(ctx SpecContext) {
			env.SkipUnlessSupported(fixtures.MembershipFromDatabase)
			c := env.StartCluster(ctx, framework.Config{})
			m := c.Member(0)
			version := m.Version()
			Expect(c.AwaitStorageVersion(ctx, version.MajorMinor())).To(Succeed())
			putClusterRecord(ctx, m, "clusterVersion", fmt.Sprintf("%d.%d.0", version.Major, version.Minor+1))
			Expect(m.StartRefused(ctx)).To(HaveField("Reason", ContainSubstring("invalid downgrade")))
		})
	})
}

// putClusterRecord stops m, and writes a key of the bucket "cluster" in its database.
func putClusterRecord(ctx context.Context, m *framework.Member, key, value string) {
	GinkgoHelper()
	StopGracefully(ctx, m)
	db, err := bbolt.Open(Must(m.Files(framework.Database))[0], 0o600, &bbolt.Options{Timeout: time.Second})
	if err == nil {
		err = errors.Join(db.Update(func(tx *bbolt.Tx) error {
			bucket, err := tx.CreateBucketIfNotExists([]byte("cluster"))
			if err != nil {
				return err
			}
			return bucket.Put([]byte(key), []byte(value))
		}), db.Close())
	}
	if err != nil {
		env.AbortAsInconclusive(fmt.Sprintf("editing the database of %s: %v", m, err))
	}
}
