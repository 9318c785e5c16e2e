package proxy

import (
	"bytes"
	"context"
	"crypto/sha256"
	"io"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// startWithAuth enables auth through a proxy. It returns contexts with the tokens of root and of a user who may access
// only the key "own". The key "key" exists.
func startWithAuth(ctx context.Context) (p *proxy, root, user context.Context) {
	GinkgoHelper()
	p = startGRPCProxy(ctx, startCluster(ctx, framework.Config{Settings: settings.Values{"bcrypt-cost": "4", "auth-token": "simple"}}), nil)
	client := p.newClient()
	putKey(ctx, client, "key", "secret")
	for _, name := range []string{"root", "user"} {
		Must(client.RoleAdd(ctx, name))
		Must(client.UserAdd(ctx, name, "password"))
		Must(client.UserGrantRole(ctx, name, name))
	}
	Must(client.RoleGrantPermission(ctx, "user", "own", "", clientv3.PermissionType(clientv3.PermReadWrite)))
	Must(client.AuthEnable(ctx))
	logIn := func(name string) context.Context {
		return withToken(ctx, Must(client.Authenticate(ctx, name, "password")).Token)
	}
	return p, logIn("root"), logIn("user")
}

func readSnapshot(ctx context.Context, client *clientv3.Client) ([]byte, error) {
	stream, err := client.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	return io.ReadAll(stream)
}

func registerAuthSpecs() {
	Describe("With auth on, the gRPC proxy", func() {
		It("gives each caller its own permissions, also on a watch that it could merge", ID("proxy.auth.permissions"), func(ctx SpecContext) {
			p, root, user := startWithAuth(ctx)
			client := p.newClient()
			rootWatch, userWatch := p.createWatch(root, &pb.WatchCreateRequest{Key: watchedKey}), p.createWatch(user, &pb.WatchCreateRequest{Key: []byte("own")})
			Expect(userWatch.receiveEvents(putKey(user, client, "own", "v"))).To(HaveExactElements("PUT own=v"))
			revision := putKey(root, client, "key", "changed")
			Expect(rootWatch.receiveEvents(revision)).To(HaveExactElements("PUT key=changed"))
			Expect(readPairs(root, client, "key")).To(Equal("key=changed"))

			Expect(GetError(client.Get(user, "key"))).To(FailWith(rpctypes.ErrPermissionDenied))
			Expect(GetError(client.Put(user, "key", "v"))).To(FailWith(rpctypes.ErrPermissionDenied))
			// The member's refusal of a caller without a token depends on whether the proxy presents a certificate.
			beRefusal := Or(ContainSubstring(rpctypes.ErrPermissionDenied.Error()), ContainSubstring(rpctypes.ErrUserEmpty.Error()))
			Expect(GetError(client.Get(ctx, "key"))).To(MatchError(beRefusal))
			for _, request := range []*pb.WatchCreateRequest{{Key: watchedKey}, {Key: []byte("own"), RangeEnd: []byte("p")}, {RangeEnd: []byte(openEnd)}} {
				request.StartRevision = revision + 1
				p.createWatch(root, request)
				for _, caller := range []context.Context{user, ctx} {
					Expect(p.openStream(caller).requestWatch(request)).To(And(HaveField("Canceled", true), HaveField("CancelReason", beRefusal)),
						"the response to a watch on {%v} by a caller without permission", request)
				}
			}
		})

		It("serves no cached key to a caller who may not read it", ID("proxy.auth.cache"), func(ctx SpecContext) {
			p, root, user := startWithAuth(ctx)
			client := p.newClient()
			Expect(GetError(client.Get(user, "key", serializable))).To(FailWith(rpctypes.ErrPermissionDenied))
			Expect(readPairs(root, client, "key", serializable)).To(Equal("key=secret"))
			response, err := client.Get(user, "key", serializable)
			if err == nil && formatPairs(response) == "key=secret" {
				FailWithCode(cacheIgnoresAuthCode, "a caller without permission read a key that root had read before")
			}
			Expect(err).To(FailWith(rpctypes.ErrPermissionDenied))
		})

		It("streams a whole snapshot to root, and none to another user", ID("proxy.auth.snapshot"), func(ctx SpecContext) {
			p, root, user := startWithAuth(ctx)
			client, value := p.newClient(), bytes.Repeat([]byte("0123456789"), 20<<10)
			putKey(root, client, "large", string(value))
			snapshot := Must(readSnapshot(root, client))
			Expect(bytes.Contains(snapshot, value)).To(BeTrue(), "the snapshot of %d bytes lacks a value of %d bytes", len(snapshot), len(value))
			database, checksum := snapshot[:len(snapshot)-sha256.Size], [sha256.Size]byte(snapshot[len(snapshot)-sha256.Size:])
			Expect(sha256.Sum256(database)).To(Equal(checksum), "the checksum at the end of the snapshot")
			Expect(GetError(readSnapshot(user, client))).To(MatchError(ContainSubstring("permission denied")))
		})
	})
}
