package auth

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/pki"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// Substrings of etcd's auth errors. The prefix of each error differs between calls and minors.
const (
	reasonDenied       = "permission denied"
	reasonNoUser       = "user name is empty"
	reasonInvalidToken = "invalid auth token"
)

// caller is a raw connection to one member, with one identity.
type caller struct {
	grpc.ClientConnInterface
	cluster     authCluster
	description string
}

func (c caller) String() string { return c.description }

// newClientTLS returns a client TLS configuration whose valid certificate has this common name.
func (c authCluster) newClientTLS(name string) *tls.Config {
	GinkgoHelper()
	config := Must(c.ClientTLS())
	pki.SetClientCertificate(config, Must(c.PKI.ClientCA.Issue(c.PKI.ClientRequest(name))).TLS())
	return config
}

func (c authCluster) dialMember(m *framework.Member, commonName, description string, options ...grpc.DialOption) caller {
	GinkgoHelper()
	conn := Must(m.Dial(append(options, grpc.WithTransportCredentials(credentials.NewTLS(c.newClientTLS(commonName))))...))
	return caller{conn, c, description + " through " + m.String()}
}

func (c authCluster) connectWithCertificate(m *framework.Member, name string) caller {
	GinkgoHelper()
	return c.dialMember(m, name, fmt.Sprintf("%q, named by certificate,", name))
}

// connectWithToken presents a certificate that names no user, so that all permissions come from token.
func (c authCluster) connectWithToken(m *framework.Member, description, token string) caller {
	GinkgoHelper()
	return c.dialMember(m, "nobody", description, grpc.WithPerRPCCredentials(tokenCredentials(token)))
}

func (c authCluster) connectWithPassword(ctx context.Context, m *framework.Member, u user) caller {
	GinkgoHelper()
	return c.connectWithToken(m, fmt.Sprintf("%q, logged in by password,", u.name), Must(c.requestToken(ctx, m, u.name, u.password())))
}

func (c authCluster) requestToken(ctx context.Context, m *framework.Member, name, password string) (token string, err error) {
	GinkgoHelper()
	err = RetryOnTransientError(ctx, c.Cluster, func(ctx context.Context) error {
		response, err := pb.NewAuthClient(m.Conn()).Authenticate(ctx, &pb.AuthenticateRequest{Name: name, Password: password})
		token = response.GetToken()
		return err
	})
	return token, err
}

type tokenCredentials string

func (b tokenCredentials) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{rpctypes.TokenFieldNameGRPC: string(b)}, nil
}

func (tokenCredentials) RequireTransportSecurity() bool { return true }

// action is a call of which only the authorization result is checked. Its name completes "was allowed to …".
type action struct {
	name string
	call func(context.Context, grpc.ClientConnInterface) error
	// duplicateErrors are the errors that etcd returns if the call has already been applied.
	duplicateErrors []error
}

// withDuplicateErrors marks a as not idempotent: etcd rejects a repetition with one of errs.
func (a action) withDuplicateErrors(errs ...error) action {
	a.duplicateErrors = errs
	return a
}

func (c caller) runAction(ctx context.Context, a action) error {
	GinkgoHelper()
	return RetryNonIdempotentCall(ctx, c.cluster.Cluster, func(ctx context.Context) error { return a.call(ctx, c) }, a.duplicateErrors...)
}

// errAllowed is wrapped by the error of checkRefused if the action succeeded.
var errAllowed = errors.New("was allowed")

func (c caller) checkAllowed(ctx context.Context, a action) error {
	GinkgoHelper()
	if err := c.runAction(ctx, a); err != nil {
		return fmt.Errorf("%s should be allowed to %s, but got: %w", c, a.name, err)
	}
	return nil
}

func (c caller) checkRefused(ctx context.Context, reason string, a action) error {
	GinkgoHelper()
	if err := c.runAction(ctx, a); err == nil {
		return fmt.Errorf("%s %w to %s", c, errAllowed, a.name)
	} else if !strings.Contains(err.Error(), reason) {
		return fmt.Errorf("%s tried to %s and should be refused with %q, but got: %w", c, a.name, reason, err)
	}
	return nil
}

func (c caller) expectAllowed(ctx context.Context, actions ...action) {
	GinkgoHelper()
	for _, a := range actions {
		Expect(c.checkAllowed(ctx, a)).To(Succeed())
	}
}

func (c caller) expectRefused(ctx context.Context, reason string, actions ...action) {
	GinkgoHelper()
	for _, a := range actions {
		Expect(c.checkRefused(ctx, reason, a)).To(Succeed())
	}
}

// expectDecisions sends each request for each key range. Exactly those that grants permit must be allowed, and the
// others must not change the revision.
func (c caller) expectDecisions(ctx context.Context, grants []grant, requests []keyRequest, keyRanges ...keyRange) {
	GinkgoHelper()
	c.description = fmt.Sprintf("%s with the grants %v", c.description, grants)
	var permitted, forbidden []action
	for _, s := range keyRanges {
		for _, r := range requests {
			if isPermitted(grants, r.requiredAccess, s) {
				permitted = append(permitted, r.bindRange(s))
			} else {
				forbidden = append(forbidden, r.bindRange(s))
			}
		}
	}
	revisionBefore := c.cluster.getRevision(ctx)
	c.expectRefused(ctx, reasonDenied, forbidden...)
	Expect(c.cluster.getRevision(ctx)).To(Equal(revisionBefore), "the revision moved, though %s was refused every request", c)
	c.expectAllowed(ctx, permitted...)
}

// newUnaryAction returns the action that calls a unary gRPC method with request.
func newUnaryAction[Client, Request, Response any](name string, newClient func(grpc.ClientConnInterface) Client,
	method func(Client, context.Context, Request, ...grpc.CallOption) (Response, error), request Request,
) action {
	return action{name: name, call: func(ctx context.Context, conn grpc.ClientConnInterface) error {
		return GetError(method(newClient(conn), ctx, request))
	}}
}
