package upgrade

import (
	"context"
	"fmt"

	. "github.com/onsi/ginkgo/v2"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// upgradePath holds the two binaries of an upgrade. The subject is one of them.
type upgradePath struct{ older, newer binaries.Binary }

// direction says whether the subject is the newer or the older binary of an upgradePath.
type direction struct {
	name, text string
	otherRole  env.Role
	// olderEtcdutlRole is the role of the older binary's etcdutl.
	olderEtcdutlRole env.Role
	getPath          func() upgradePath
}

var (
	intoSubject  = direction{"into", "Upgrading into the subject,", env.RoleFrom, env.RoleFromEtcdutl, func() upgradePath { return upgradePath{env.FromBinary(), env.BinaryUnderTest()} }}
	outOfSubject = direction{"out", "Upgrading out of the subject,", env.RoleTo, env.RoleEtcdutl, func() upgradePath { return upgradePath{env.BinaryUnderTest(), env.ToBinary()} }}
)

// registerSpec registers a spec whose id is upgrade.DIRECTION.name.
func (d direction) registerSpec(text, name string, body func(context.Context, upgradePath), labels ...Labels) {
	It(d.text+" "+text, ID("upgrade."+d.name+"."+name), Uses(d.otherRole), labels, func(ctx SpecContext) { body(ctx, d.getPath()) })
}

// registerBothDirections registers a spec for each direction.
func registerBothDirections(text, name string, body func(context.Context, upgradePath), labels ...Labels) {
	intoSubject.registerSpec(text, name, body, labels...)
	outOfSubject.registerSpec(text, name, body, labels...)
}

// skipIfSameMinor skips a spec that needs the cluster version to rise, if both binaries have the same minor.
func (p upgradePath) skipIfSameMinor() {
	if majorMinor := p.older.Version.MajorMinor(); majorMinor == p.newer.Version.MajorMinor() {
		env.Skip(env.SkipVersion, fmt.Sprintf("etcd %s and %s are both of %s, so no version rises", p.older.Version, p.newer.Version, majorMinor))
	}
}

func (p upgradePath) skipWithoutDowngradeAPI() {
	p.skipIfSameMinor()
	if !p.newer.Version.Has(fixtures.Downgrade) {
		env.Skip(env.SkipVersion, fmt.Sprintf("etcd %s lacks a working downgrade API, which came with 3.%d", p.newer.Version.MajorMinor(), fixtures.Downgrade.Minor))
	}
}
