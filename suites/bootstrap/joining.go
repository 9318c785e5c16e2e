package bootstrap

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerJoiningSpecs() {
	Describe("A new member", func() {
		It("joins only a cluster whose member list it can read and whose version it supports", ID("bootstrap.joining.checks-cluster"), NeedsMutualTLS, ReleaseOnly, func(ctx SpecContext) {
			const clusterID, joinerID = "c1", 3
			const membersPath, versionPath, downgradePath = "/members", "/version", "/downgrade/enabled"
			const unreadable, incompatible = "cannot fetch cluster info", "incompatible with current running cluster"
			c := env.NewCluster(ctx, framework.Config{Members: 3, NaturalElection: true})
			// The joiner asks its peers in the order of their URLs or of their ids, which are both this order.
			members := slices.SortedFunc(slices.Values(c.Members()), func(a, b *framework.Member) int { return strings.Compare(a.PeerURL(), b.PeerURL()) })
			first, second, joiner := startMockPeer(members[0]), startMockPeer(members[1]), members[2]
			joiner.Settings["initial-cluster-state"] = "existing"

			memberList := fmt.Sprintf(`[{"id":1,"name":%q,"peerURLs":[%q]},{"id":2,"name":%q,"peerURLs":[%q]},{"id":%d,"peerURLs":[%q]}]`,
				members[0].Name, members[0].PeerURL(), members[1].Name, members[1].PeerURL(), joinerID, joiner.PeerURL())
			newListHandler := func(list string) http.HandlerFunc {
				return func(w http.ResponseWriter, r *http.Request) {
					w.Header().Set(clusterIDHeader, clusterID)
					newFixedHandler(http.StatusOK, list)(w, r)
				}
			}
			newVersionHandler := func(version string) http.HandlerFunc {
				return newFixedHandler(http.StatusOK, fmt.Sprintf(`{"etcdserver":%q,"etcdcluster":%q}`, formatMinor(1), version))
			}
			newRoutes := func(overrides ...peerRoutes) peerRoutes {
				routes := peerRoutes{membersPath: newListHandler(memberList), versionPath: newVersionHandler(formatMinor(0)), downgradePath: newFixedHandler(http.StatusOK, "false")}
				for _, override := range overrides {
					maps.Copy(routes, override)
				}
				return routes
			}
			newFailingRoutes := func(handler http.HandlerFunc) peerRoutes {
				return peerRoutes{membersPath: handler, versionPath: handler, downgradePath: handler}
			}
			downgrading := peerRoutes{versionPath: newVersionHandler(formatMinor(1)), downgradePath: newFixedHandler(http.StatusOK, "true")}

			for _, scenario := range []struct {
				name                    string
				routes, firstPeerRoutes peerRoutes
				refusal                 string
			}{
				{"has the joiner's minor", nil, nil, ""},
				{"has the previous minor", peerRoutes{versionPath: newVersionHandler(formatMinor(-1))}, nil, ""},
				{"has the next minor", peerRoutes{versionPath: newVersionHandler(formatMinor(1))}, nil, incompatible},
				{"has the next minor on one member", nil, peerRoutes{versionPath: newVersionHandler(formatMinor(1))}, incompatible},
				{"has version 2.3", peerRoutes{versionPath: newVersionHandler("2.3.0")}, nil, incompatible},
				{"has not decided its version", peerRoutes{versionPath: newVersionHandler("not_decided")}, nil, incompatible},
				{"downgrades from the next minor", downgrading, nil, ""},
				{"downgrades, while one member closes connections", downgrading, newFailingRoutes(abortConnection), ""},
				{"downgrades, while one member truncates responses", downgrading, newFailingRoutes(truncateBody), ""},
				{"downgrades, while one member sends malformed responses", downgrading, newFailingRoutes(newListHandler("malformed")), ""},
				{"sends no cluster id", peerRoutes{membersPath: newFixedHandler(http.StatusOK, memberList)}, nil, unreadable},
				{"sends an empty member list", peerRoutes{membersPath: newListHandler("[]")}, nil, unreadable},
			} {
				By("joining a cluster that " + scenario.name)
				first.reset(newRoutes(scenario.routes, scenario.firstPeerRoutes))
				second.reset(newRoutes(scenario.routes))
				if scenario.refusal != "" {
					expectStartRefused(ctx, joiner, scenario.refusal)
					continue
				}
				Expect(joiner.Launch(ctx)).To(Succeed())
				expectHeaders(second.awaitRequests(ctx, c, messageStreamPath, 1)[0].header,
					headerValues{clusterIDHeader: clusterID, senderHeader: formatID(joinerID), receiverHeader: "2"}, "the joiner's request for a stream")
				Expect(joiner.Wipe()).To(Succeed())
			}
		})
	})
}
