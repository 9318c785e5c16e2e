package framework_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/etcdtest"
)

func TestRecordMemberRemovalRequiresConfirmation(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, framework.Config{Members: 2, Binary: etcdtest.Binary(t, "3.6")})
	survivor, killed := c.Member(0), c.Member(1)

	require.NoError(t, killed.Kill())
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	require.Error(t, c.RecordMemberRemoval(ctx, killed), "the survivor has no quorum, but still lists the member")

	require.NoError(t, survivor.Kill())
	require.ErrorContains(t, c.RecordMemberRemoval(t.Context(), killed), "no member is running")
	require.Len(t, c.Voters(), 2)
}

func TestARemovedMemberCanBeAddedAgainAtOnce(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, framework.Config{Binary: etcdtest.Binary(t, "3.6")})
	learner, err := c.Prepare()
	require.NoError(t, err)
	ids := map[uint64]bool{}
	for range 3 {
		require.NoError(t, c.RegisterLearner(t.Context(), learner))
		ids[learner.ID()] = true
		require.NoError(t, c.Remove(t.Context(), learner))
	}
	require.Len(t, ids, 3)
}
