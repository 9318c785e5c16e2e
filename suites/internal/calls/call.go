package calls

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework/binaries"
)

// Call is one request, or a few that belong together. It needs the data of WriteDataset, may run concurrently with
// itself, and leaves nothing that ResetDataset does not remove.
type Call struct {
	// Name is a noun phrase, such as "a put".
	Name string
	// Feature is what the server must have. The default is nothing.
	Feature fixtures.Feature
	// IsExpensive marks a call that takes several milliseconds of CPU time, and so is repeated less often.
	IsExpensive bool
	// Invoke makes the call. It returns nil if the server responds as it should, which may be with a refusal.
	Invoke func(context.Context, *Client) error
}

// Group is a list of related calls.
type Group struct {
	// ID is the last component of the ids of specs on this group.
	ID string
	// Name is a plural noun phrase, such as "reads".
	Name string
	// Calls lists the group's calls.
	Calls []Call
}

// ListGroups lists all groups.
func ListGroups() []Group {
	return []Group{Reads, Writes, Leases, Watches, Locks, Auth, Maintenance, HTTP, Connections}
}

// ListSupported lists the group's calls that all of the versions have.
func (g Group) ListSupported(versions ...binaries.Version) []Call {
	return slices.DeleteFunc(slices.Clone(g.Calls), func(call Call) bool {
		return slices.ContainsFunc(versions, func(version binaries.Version) bool { return !version.Has(call.Feature) })
	})
}

// checkRefusal returns nil if err is the expected error of etcd.
func checkRefusal(err, expected error) error {
	if errors.Is(rpctypes.Error(err), expected) {
		return nil
	}
	if err == nil {
		return fmt.Errorf("the call succeeded, expected the refusal %q", expected.Error())
	}
	return err
}

// receiveUntilError discards responses, and returns the error that ends the stream, which is io.EOF at a normal end.
func receiveUntilError[Response any](receive func() (Response, error)) error {
	for {
		if _, err := receive(); err != nil {
			return err
		}
	}
}

// receiveAll is receiveUntilError that returns nil at a normal end.
func receiveAll[Response any](receive func() (Response, error)) error {
	if err := receiveUntilError(receive); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// runSteps calls the steps in order, and stops at the first error.
func runSteps(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// bindRequest returns a step for runSteps that calls a method of a stub.
func bindRequest[Request, Response, Option any](ctx context.Context, method func(context.Context, Request, ...Option) (Response, error), request Request) func() error {
	return func() error {
		_, err := method(ctx, request)
		return err
	}
}
