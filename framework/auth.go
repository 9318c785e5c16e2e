package framework

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/framework/settings"
)

// EnableAuth adds the user root with the given password and the role root, and enables authentication on all running
// members. Client, and each member's Client, DirectClient and Conn, then act as root. For another user, set Username
// and Password in the argument of NewClient.
//
// Under mutual TLS, etcd takes the user of a client without a password from its certificate, and the generated
// ClientFiles name root.
func (c *Cluster) EnableAuth(ctx context.Context, rootPassword string) error {
	if rootPassword == "" {
		return newUsageError("cannot enable authentication: rootPassword is empty")
	}
	if !c.isAuthEnabled.CompareAndSwap(false, true) {
		return newUsageError("EnableAuth has already been called; to change the password, use Client().UserChangePassword")
	}
	if c.config.Shape.Client != settings.MutualTLS || c.PKI == nil {
		c.rootLogin.password.Store(&rootPassword)
	}
	err := c.Await(ctx, "authentication to be enabled", func(ctx context.Context) error {
		leader, err := c.findAgreedLeader(ctx)
		if err != nil {
			return err
		}
		return markPermanentUnlessTransient(enableAuthThrough(ctx, pb.NewAuthClient(leader.conn), rootPassword))
	})
	if err != nil {
		c.isAuthEnabled.Store(false)
		return err
	}
	// The linearizable read of AwaitReady proves that a member has applied the change, and obtains the first token.
	return forEachMember(ctx, c.listConnectedVoters(), (*Member).AwaitReady)
}

// enableAuthThrough is idempotent, because an earlier attempt may have been applied in part.
func enableAuthThrough(ctx context.Context, auth pb.AuthClient, rootPassword string) error {
	_, err := auth.UserAdd(ctx, &pb.AuthUserAddRequest{Name: pki.RootUser, Password: rootPassword})
	if errors.Is(rpctypes.Error(err), rpctypes.ErrUserAlreadyExist) {
		_, err = auth.UserChangePassword(ctx, &pb.AuthUserChangePasswordRequest{Name: pki.RootUser, Password: rootPassword})
	}
	if err != nil {
		return err
	}
	if _, err := auth.RoleAdd(ctx, &pb.AuthRoleAddRequest{Name: pki.RootUser}); err != nil && !errors.Is(rpctypes.Error(err), rpctypes.ErrRoleAlreadyExist) {
		return err
	}
	if _, err := auth.UserGrantRole(ctx, &pb.AuthUserGrantRoleRequest{User: pki.RootUser, Role: pki.RootUser}); err != nil {
		return err
	}
	_, err = auth.AuthEnable(ctx, &pb.AuthEnableRequest{})
	return err
}

// rootLogin holds the credentials of the cluster's own clients, if their certificate does not authenticate them.
type rootLogin struct{ password, token atomic.Pointer[string] }

// listRootDialOptions returns the options that make a connection act as root after EnableAuth.
func (c *Cluster) listRootDialOptions() []grpc.DialOption {
	return []grpc.DialOption{grpc.WithChainUnaryInterceptor(c.invokeAsRoot), grpc.WithChainStreamInterceptor(c.openStreamAsRoot)}
}

// needsRootToken reports whether a call needs the token of root. A caller's own token takes precedence.
func (c *Cluster) needsRootToken(ctx context.Context) bool {
	if c.rootLogin.password.Load() == nil {
		return false
	}
	outgoing, _ := metadata.FromOutgoingContext(ctx)
	return len(outgoing.Get(rpctypes.TokenFieldNameGRPC)) == 0
}

func (c *Cluster) attachRootToken(ctx context.Context) context.Context {
	if token := c.rootLogin.token.Load(); token != nil {
		return metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, *token)
	}
	return ctx
}

// tokenErrors are the rejections of a request whose token is missing, expired or obsolete.
var tokenErrors = []error{rpctypes.ErrUserEmpty, rpctypes.ErrUserNotFound, rpctypes.ErrInvalidAuthToken, rpctypes.ErrAuthOldRevision, rpctypes.ErrPermissionDenied}

func (c *Cluster) invokeAsRoot(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	if !c.needsRootToken(ctx) || method == pb.Auth_Authenticate_FullMethodName {
		return invoke(ctx, method, request, reply, conn, options...)
	}
	err := invoke(c.attachRootToken(ctx), method, request, reply, conn, options...)
	if !slices.ContainsFunc(tokenErrors, func(target error) bool { return errors.Is(rpctypes.Error(err), target) }) {
		return err
	}
	// A learner cannot authenticate a user, and conn may be subject to a client fault.
	loginConn := conn
	if voters := c.listConnectedVoters(); len(voters) > 0 {
		loginConn = voters[0].conn
	}
	login, err := pb.NewAuthClient(loginConn).Authenticate(ctx, &pb.AuthenticateRequest{Name: pki.RootUser, Password: *c.rootLogin.password.Load()})
	if err != nil {
		return err
	}
	c.rootLogin.token.Store(&login.Token)
	return invoke(c.attachRootToken(ctx), method, request, reply, conn, options...)
}

func (c *Cluster) openStreamAsRoot(ctx context.Context, description *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	if c.needsRootToken(ctx) {
		// A stream cannot be repeated after a rejection, so this read renews the token first. The stream reports its errors.
		_, _ = pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte("health"), Serializable: true}, options...)
		ctx = c.attachRootToken(ctx)
	}
	return open(ctx, description, conn, method, options...)
}
