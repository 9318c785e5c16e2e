// Package modeltest generates random key-value requests for one client, and checks etcd's responses against kvmodel.
package modeltest

import (
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/etcdconform/etcdconform/internal/kvmodel"
)

// Checker holds the state of the keys that one client writes.
type Checker struct {
	// Revision is the highest revision that a response has reported.
	Revision int64
	// CompactRevision is the lowest revision that can be read.
	CompactRevision int64
	// Leases are the ids of the leases that exist.
	Leases []int64
	// Shared says that other clients write and compact too, so revisions may jump.
	Shared bool
	// AllowKeysOnlyWithoutLease accepts lease 0 in the keys of a keys-only range. The default is false.
	AllowKeysOnlyWithoutLease bool

	store          kvmodel.Store
	writeRevisions []int64
}

// CheckResponse checks the response or the error of one request and, if it is correct, applies the request.
func (c *Checker) CheckResponse(request kvmodel.Request, response *pb.ResponseOp, actualErr error) error {
	actual := kvmodel.DecodeResponse(response)
	// After other clients' writes, the keys are the same and the revision is higher.
	expected, changes := c.store.Execute(&request, max(c.Revision, actual.Revision-1), &actual)
	expectedErrs, actualErr := c.listExpectedErrors(&request, &expected), rpctypes.Error(actualErr)
	newError := func(format string, args ...any) error {
		return fmt.Errorf("after revision %d, the request %s\n%s", c.Revision, formatMessage(kvmodel.EncodeRequest(request)), fmt.Sprintf(format, args...))
	}
	nextRevision := c.Revision + int64(min(1, len(changes)))
	switch {
	case slices.Contains(expectedErrs, actualErr), c.Shared && request.Revision > 0 && errors.Is(actualErr, rpctypes.ErrCompacted):
		return nil
	case len(expectedErrs) > 0 && actualErr == nil:
		return newError("must be refused with %q, but got %s", expectedErrs[0], formatMessage(response))
	case len(expectedErrs) > 0:
		return newError("must be refused with %q, but was with %q", expectedErrs[0], actualErr)
	case actualErr != nil:
		return newError("must succeed, but failed with %q", actualErr)
	case actual.Revision < nextRevision || actual.Revision > nextRevision && !c.Shared:
		return newError("must leave the store at revision %d, but left it at %d", nextRevision, actual.Revision)
	}
	// The messages are compared, and not the decoded results, so that a response of the wrong type is found too.
	expectedResponse, response := kvmodel.EncodeResult(&request, expected), proto.CloneOf(response)
	if c.clearUncheckedFields(&request, expectedResponse, response); !proto.Equal(expectedResponse, response) {
		return newError("must get %s\nbut got  %s", formatMessage(expectedResponse), formatMessage(response))
	}
	if c.Revision = actual.Revision; len(changes) > 0 {
		c.store.Record(changes...)
		c.writeRevisions = append(c.writeRevisions, c.Revision)
	}
	return nil
}

// listExpectedErrors returns every reason to reject the request. Releases differ in which one they report.
func (c *Checker) listExpectedErrors(request *kvmodel.Request, expected *kvmodel.Result) (errs []error) {
	for step := range request.ExecutedSteps(expected) {
		if step.Revision > c.Revision {
			errs = append(errs, rpctypes.ErrFutureRev)
		} else if step.Revision > 0 && step.Revision < c.CompactRevision {
			errs = append(errs, rpctypes.ErrCompacted)
		}
		if step.Lease != 0 && !slices.Contains(c.Leases, step.Lease) {
			errs = append(errs, rpctypes.ErrLeaseNotFound)
		}
		if (step.IgnoreValue || step.IgnoreLease) && !c.store.GetKey(step.Key, c.Revision).Exists() {
			errs = append(errs, rpctypes.ErrKeyNotFound)
		}
	}
	return errs
}

// clearUncheckedFields clears the headers of actual. Where a keys-only range omits a lease and that is allowed, it
// clears the expected one.
func (c *Checker) clearUncheckedFields(request *kvmodel.Request, expected, actual *pb.ResponseOp) {
	switch response := actual.GetResponse().(type) {
	case *pb.ResponseOp_ResponseRange:
		response.ResponseRange.Header = nil
		expectedKVs, actualKVs := expected.GetResponseRange().GetKvs(), response.ResponseRange.Kvs
		for i := range min(len(expectedKVs), len(actualKVs)) {
			if c.AllowKeysOnlyWithoutLease && request.Options != nil && request.Options.KeysOnly && actualKVs[i].Lease == 0 {
				expectedKVs[i].Lease = 0
			}
		}
	case *pb.ResponseOp_ResponsePut:
		response.ResponsePut.Header = nil
	case *pb.ResponseOp_ResponseDeleteRange:
		response.ResponseDeleteRange.Header = nil
	case *pb.ResponseOp_ResponseTxn:
		response.ResponseTxn.Header = nil
		expectedSteps, actualSteps := expected.GetResponseTxn().GetResponses(), response.ResponseTxn.Responses
		for i := range min(len(expectedSteps), len(actualSteps)) {
			c.clearUncheckedFields(&request.SelectBranch(expected.GetResponseTxn().Succeeded)[i], expectedSteps[i], actualSteps[i])
		}
	}
}

func formatMessage(m proto.Message) string { return "{" + prototext.MarshalOptions{}.Format(m) + "}" }
