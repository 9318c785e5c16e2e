package auth

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerPromotionSpecs() {
	Describe("With auth on, root promotes a learner through a follower", NeedsMutualTLS, func() {
		promoteThroughFollower := func(ctx context.Context, connect func(authCluster, *framework.Member, user) caller) {
			c := startAuthCluster(ctx, framework.Config{Members: 2, Settings: settings.Values{"log-level": "info"}}, superuser)
			learner := Must(c.AddLearner(ctx))
			follower := Must(c.Followers(ctx))[0]
			connect(c, follower, superuser).expectRefused(ctx, reasonDenied, newPromoteAction(learner))
			Expect(c.awaitPromotion(ctx, connect(c, follower, root), learner)).To(Succeed())
			Expect(c.RecordVoterAddition(ctx, learner)).To(Succeed())
			Expect(c.Membership(ctx)).To(HaveVoters(3))
		}

		It("when logged in by password", ID("auth.promotion.by-password"), func(ctx SpecContext) {
			promoteThroughFollower(ctx, func(c authCluster, m *framework.Member, u user) caller { return c.connectWithPassword(ctx, m, u) })
		})

		It("when named by certificate", ID("auth.promotion.by-certificate"), func(ctx SpecContext) {
			promoteThroughFollower(ctx, func(c authCluster, m *framework.Member, u user) caller { return c.connectWithCertificate(m, u.name) })
		})
	})
}

var forwardRefusalPattern = regexp.MustCompile(`failed to promote a member.*"(auth: [^"]*)"`)

// awaitPromotion begins with a short timeout, because a follower retries a request that the leader rejects without
// any delay until the timeout. The leader's log distinguishes that from a slow machine.
func (c authCluster) awaitPromotion(ctx context.Context, promoter caller, learner *framework.Member) error {
	timeout, mayHaveApplied := 200*time.Millisecond, false
	return c.Await(ctx, "the promotion by "+promoter.String(), func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		switch err := newPromoteAction(learner).call(ctx, promoter); {
		case err == nil, mayHaveApplied && errors.Is(rpctypes.Error(err), rpctypes.ErrMemberNotLearner):
			return nil
		case errors.Is(rpctypes.Error(err), rpctypes.ErrMemberLearnerNotReady):
			return err
		case !framework.Unanswered(err):
			return framework.NewPermanentError(err)
		default:
			timeout, mayHaveApplied = 2*timeout, true
			for _, m := range c.Voters() {
				if refusal := forwardRefusalPattern.FindStringSubmatch(m.Logs()); refusal != nil {
					err = fmt.Errorf("the call timed out, because %s refuses the forwarded promotion with %q", m, refusal[1])
					if refusal[1] == "auth: "+reasonNoUser {
						err = NewViolation(codePromotionByCertificate, err)
					}
					return framework.NewPermanentError(err)
				}
			}
			return err
		}
	})
}
