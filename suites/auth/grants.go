package auth

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// roleModel holds the permissions of one role.
type roleModel map[keyRange]accessType

func (r roleModel) listGrants() (grants []grant) {
	for keys, access := range r {
		grants = append(grants, grant{keys, access})
	}
	return grants
}

// authModel holds the users and roles other than root.
type authModel struct {
	roles       map[string]roleModel
	rolesByUser map[string][]string
}

func registerGrantSpecs() {
	Describe("Auth", NeedsMutualTLS, func() {
		It("replaces a grant by a new one on the same keys, whatever else the role has", ID("auth.grants.replace"), func(ctx SpecContext) {
			c := startAuthCluster(ctx, framework.Config{}, unprivilegedUser)
			name, caller := unprivilegedUser.name, c.connectWithCertificate(c.Member(0), unprivilegedUser.name)
			keyRanges := []keyRange{{"app", ""}, {"app", "apq"}, {"app", openEnd}, {"apo", "apq"}, {"apq", ""}}
			var staleGrantErr error
			for _, other := range keyRanges {
				for _, replaced := range keyRanges {
					if replaced == other {
						continue
					}
					oldGrant, expected := grant{replaced, read | write}, []grant{{other, read}, {replaced, read}}
					c.applyChanges(ctx, grantPermission(name, expected[0]), grantPermission(name, oldGrant), grantPermission(name, expected[1]))
					actual := c.listGrants(ctx, name)
					keepsOldGrant := Must(ConsistOf(append(expected, oldGrant)).Match(actual))
					if keepsOldGrant && other.key == replaced.key {
						staleGrantErr = fmt.Errorf("a role with %s was granted %s and then %s, and kept both", expected[0], oldGrant, expected[1])
					} else {
						Expect(actual).To(ConsistOf(expected), "the permissions of a role after %s was replaced", oldGrant)
						caller.expectDecisions(ctx, expected, toRequests(get, deleteRange), replaced)
					}
					c.applyChanges(ctx, revokePermission(name, replaced))
					caller.expectDecisions(ctx, expected[:1], toRequests(get, deleteRange), replaced)
					c.applyChanges(ctx, revokePermission(name, other))
				}
			}
			Expect(NewViolation(codeStaleGrant, staleGrantErr)).To(Succeed())
		})

		It("lists and enforces what a reference model holds after random changes of users, roles and grants", ID("auth.grants.model"), func(ctx SpecContext) {
			c := startAuthCluster(ctx, framework.Config{})
			m, random := c.Member(0), env.NewRand()
			model := authModel{roles: map[string]roleModel{}, rolesByUser: map[string][]string{}}
			callers := map[string]caller{}
			for _, name := range modelUserNames {
				callers[name] = c.connectWithCertificate(m, name)
			}
			revision := c.getAuthRevision(ctx)
			for step := range 100 {
				description, change := model.applyRandomChange(random)
				By(description)
				c.applyChanges(ctx, change)
				// etcd refuses the tokens of earlier auth revisions, so each change must raise it.
				if m.Version().Has(fixtures.AuthStatus) {
					previousRevision := revision
					revision = c.getAuthRevision(ctx)
					Expect(revision).To(BeNumerically(">", previousRevision), "the auth revision after %s", description)
				}
				if step == 69 {
					Expect(m.Kill()).To(Succeed())
					Expect(m.Start(ctx)).To(Succeed())
				}
				if step%10 == 9 || strings.HasPrefix(description, "deleting") {
					c.expectListedAs(ctx, model)
				}
				name := chooseOne(random, modelUserNames)
				callers[name].expectDecisions(ctx, model.listUserGrants(name), toRequests(serializableGet, deleteRange),
					chooseOne(random, modelKeyRanges), chooseOne(random, modelKeyRanges))
			}
		})
	})
}

var (
	// The role names sort on both sides of "root", which etcd looks up by binary search among a user's roles.
	modelRoleNames = []string{"alpha", "roo", "roots", "zeta"}
	modelUserNames = []string{"first", "second"}
	modelKeyRanges = listKeyRanges("a", "b", "c", "d")
)

func chooseOne[T any](random *rand.Rand, choices []T) T { return choices[random.IntN(len(choices))] }

// applyRandomChange applies a valid change to the model, and returns the call that makes it in etcd.
func (a authModel) applyRandomChange(random *rand.Rand) (description string, change authChange) {
	userName, roleName, keys := chooseOne(random, modelUserNames), chooseOne(random, modelRoleNames), chooseOne(random, modelKeyRanges)
	userRoles, hasUser := a.rolesByUser[userName]
	role, choice := a.roles[roleName], random.IntN(30)
	switch {
	case !hasUser:
		a.rolesByUser[userName] = nil
		return "adding the user " + userName, addUserWithoutPassword(userName)
	case role == nil:
		a.roles[roleName] = roleModel{}
		return "adding the role " + roleName, addRole(roleName)
	case choice == 0:
		delete(a.rolesByUser, userName)
		return "deleting the user " + userName, deleteUser(userName)
	case choice < 4:
		delete(a.roles, roleName)
		for name := range a.rolesByUser {
			a.removeUserRole(name, roleName)
		}
		return "deleting the role " + roleName, deleteRole(roleName)
	case choice < 15 && !slices.Contains(userRoles, roleName):
		a.rolesByUser[userName] = append(userRoles, roleName)
		return fmt.Sprintf("granting the role %s to %s", roleName, userName), grantRole(userName, roleName)
	case choice < 7:
		a.removeUserRole(userName, roleName)
		return fmt.Sprintf("revoking the role %s from %s", roleName, userName), revokeRole(userName, roleName)
	// auth.grants.replace covers a grant that replaces another, which can meet a known defect.
	case role[keys] != 0:
		delete(role, keys)
		return fmt.Sprintf("revoking %s from the role %s", keys, roleName), revokePermission(roleName, keys)
	default:
		granted := grant{keys, accessType(1 + random.IntN(3))}
		role[keys] = granted.access
		return fmt.Sprintf("granting %s to the role %s", granted, roleName), grantPermission(roleName, granted)
	}
}

func (a authModel) removeUserRole(userName, roleName string) {
	a.rolesByUser[userName] = slices.DeleteFunc(a.rolesByUser[userName], func(name string) bool { return name == roleName })
}

func (a authModel) listUserGrants(userName string) (grants []grant) {
	for _, roleName := range a.rolesByUser[userName] {
		grants = append(grants, a.roles[roleName].listGrants()...)
	}
	return grants
}

func (c authCluster) expectListedAs(ctx context.Context, model authModel) {
	GinkgoHelper()
	m := c.Member(0)
	Expect(RetryIdempotentCall(ctx, c.Cluster, m.Client().UserList).Users).To(ConsistOf(append(slices.Collect(maps.Keys(model.rolesByUser)), root.name)))
	Expect(RetryIdempotentCall(ctx, c.Cluster, m.Client().RoleList).Roles).To(ConsistOf(append(slices.Collect(maps.Keys(model.roles)), root.name)))
	for name, roles := range model.rolesByUser {
		Expect(c.getUser(ctx, m.Conn(), name).Roles).To(ConsistOf(roles), "the roles of the user %s", name)
	}
	for name, role := range model.roles {
		Expect(c.listGrants(ctx, name)).To(ConsistOf(role.listGrants()), "the permissions of the role %s", name)
	}
}

func (c authCluster) listGrants(ctx context.Context, role string) (grants []grant) {
	GinkgoHelper()
	for _, permission := range c.getRole(ctx, c.Member(0).Conn(), role).Perm {
		for access, permissionType := range permissionTypes {
			if permissionType == clientv3.PermissionType(permission.PermType) {
				grants = append(grants, grant{keyRange{string(permission.Key), string(permission.RangeEnd)}, access})
			}
		}
	}
	return grants
}

// getAuthRevision returns 0 on a minor that lacks the AuthStatus call.
func (c authCluster) getAuthRevision(ctx context.Context) uint64 {
	GinkgoHelper()
	if !c.Member(0).Version().Has(fixtures.AuthStatus) {
		return 0
	}
	status := RetryIdempotentCall(ctx, c.Cluster, c.Member(0).Client().AuthStatus)
	Expect(status.Enabled).To(BeTrue(), "whether the status of %s says that auth is on", c.Member(0))
	return status.AuthRevision
}
