package auth

import "github.com/etcdconform/etcdconform/fixtures/defects"

const (
	codePromotionByCertificate = "promotion-by-certificate"
	codeGatewayOwnName         = "gateway-own-name"
	codeDeletedUserAllowed     = "deleted-user-allowed"
	codeRootDenied             = "root-denied"
	codeWithdrawnToken         = "withdrawn-token-accepted"
	codeKeyMismatch            = "jwt-key-mismatch"
	codeStaleGrant             = "stale-grant"
)

// stale-user-record and withdrawn-token are security faults without a public report. Their summaries,
// spec texts, failure messages and comments give only the effect and the remedy.
var knownDefects = []defects.Known{
	{
		ID:      "promotion-by-certificate",
		Summary: "a promotion through a follower times out when the caller is named by certificate",
		Link:    "docs/known-defects.md#promotion-through-a-follower-with-certificate-login",
		Code:    codePromotionByCertificate,
		Spec:    "auth.promotion.by-certificate",
		Since:   "3.5.0",
	},
	{
		ID:      "21845",
		Summary: "a new grant does not replace the old one if the role has another grant with the same first key",
		Link:    "https://github.com/etcd-io/etcd/pull/21845",
		Code:    codeStaleGrant,
		Spec:    "auth.grants.replace",
		Since:   "3.5.0",
	},
	{
		ID:      "jwt-key-mismatch",
		Summary: "a member starts with token keys that are not a pair",
		Link:    "docs/known-defects.md#a-member-starts-with-token-keys-that-are-not-a-pair",
		Code:    codeKeyMismatch,
		Since:   "3.5.0",
		FixedIn: []string{"3.6.0"},
	},
	{
		ID:      "gateway-own-name",
		Summary: "the JSON gateway can serve a request as the user that the member's certificate names; give no user that name, or turn the gateway off",
		Link:    "https://github.com/etcd-io/etcd/pull/23150",
		Code:    codeGatewayOwnName,
		Spec:    "auth.gateway.own-name-without-accept",
		Since:   "3.5.0",
		FixedIn: []string{"3.5.38", "3.6.19", "3.7.6"},
	},
	{
		ID:      "withdrawn-token",
		Summary: "a member can keep accepting a simple token that was withdrawn; use JSON web tokens",
		Link:    "docs/known-defects.md#a-member-accepts-a-withdrawn-token",
		Code:    codeWithdrawnToken,
		Spec:    "auth.tokens.withdrawn-everywhere",
		Since:   "3.5.0",
	},
	{
		ID:      "stale-user-record",
		Summary: "a deleted user can briefly keep the root role; upgrade to 3.6",
		Link:    "docs/known-defects.md#a-member-judges-by-a-stale-user-record",
		Code:    codeDeletedUserAllowed,
		Spec:    "auth.records.deleted-administrator",
		Since:   "3.5.0",
		FixedIn: []string{"3.6.0"},
	},
	{
		ID:      "stale-user-record",
		Summary: "root can briefly be denied its own permissions; upgrade to 3.6",
		Link:    "docs/known-defects.md#a-member-judges-by-a-stale-user-record",
		Code:    codeRootDenied,
		Spec:    "auth.records.root-stays-root",
		Since:   "3.5.0",
		FixedIn: []string{"3.6.0"},
	},
}
