package kvmodel

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"
)

// Kind names the call that a [Request] makes.
type Kind string

// The kinds of request. The model returns an empty result for Grant, Revoke and Compact.
const (
	Put     Kind = "put"
	Range   Kind = "range"
	Delete  Kind = "delete"
	Txn     Kind = "txn"
	Grant   Kind = "grant"
	Revoke  Kind = "revoke"
	Compact Kind = "compact"
)

// Unbounded, as the end of a range, selects every key from the start of the range on.
const Unbounded = "\x00"

// Request is one call of etcd's API. The zero value of a field is etcd's default for it.
type Request struct {
	// Kind selects the call.
	Kind Kind `json:"kind"`
	// Key is the key, or the start of the range if End is set.
	Key string `json:"key,omitempty"`
	// End is the exclusive end of the range, or Unbounded.
	End string `json:"end,omitempty"`
	// Value is the value to put.
	Value string `json:"value,omitempty"`
	// Lease is the id of the lease to attach or to revoke.
	Lease int64 `json:"lease,omitempty"`
	// TTL is the time to live of the lease to grant, in seconds.
	TTL int64 `json:"ttl,omitempty"`
	// Revision is the revision to read or to compact.
	Revision int64 `json:"revision,omitempty"`
	// Limit is the maximum number of keys to return.
	Limit int64 `json:"limit,omitempty"`
	// Serializable allows a stale read.
	Serializable bool `json:"serializable,omitempty"`
	// Previous makes a put or a delete return the keys that it replaced.
	Previous bool `json:"previous,omitempty"`
	// IgnoreValue and IgnoreLease make a put keep the key's current value or lease.
	IgnoreValue bool `json:"ignoreValue,omitempty"`
	IgnoreLease bool `json:"ignoreLease,omitempty"`
	// Options sorts, filters and projects the result of a range.
	Options *RangeOptions `json:"options,omitempty"`
	// If, Then and Else are the comparisons and the two branches of a transaction.
	If   []Compare `json:"if,omitempty"`
	Then []Request `json:"then,omitempty"`
	Else []Request `json:"else,omitempty"`
}

// RangeOptions are the less common options of a range.
type RangeOptions struct {
	// KeysOnly omits the values, and CountOnly omits the keys too.
	KeysOnly, CountOnly bool
	// SortOrder is 1 for ascending or -1 for descending order of SortTarget. The default, 0, is key order.
	SortOrder  int
	SortTarget Field
	// These inclusive bounds filter the keys by revision. 0 is no bound.
	MinModified, MaxModified, MinCreated, MaxCreated int64
}

// Field selects a field of a [KV] for a comparison or a sort.
type Field uint8

// The fields. A comparison cannot use FieldKey, and a sort cannot use FieldLease.
const (
	FieldModified Field = iota
	FieldCreated
	FieldVersion
	FieldValue
	FieldLease
	FieldKey
)

// Operator is the relation that a [Compare] tests.
type Operator uint8

// The operators, with the numbers that they have in etcd's API.
const (
	Equal Operator = iota
	Greater
	Less
	NotEqual
)

// Compare is one condition of a transaction. By default it tests that Key was last changed at Modified.
type Compare struct {
	// KV holds the key, and the operand in the field that Target selects.
	KV
	// End makes the condition apply to every key of a range.
	End string `json:"end,omitempty"`
	// Target is the field to compare.
	Target Field `json:"target,omitempty"`
	// Operator relates the stored field to the operand.
	Operator Operator `json:"operator,omitempty"`
}

// Result is the response to a [Request].
type Result struct {
	// Revision is from the response header. It is 0 inside a transaction.
	Revision int64 `json:"revision,omitempty"`
	// KVs are the keys that were read, or the previous values that were requested.
	KVs []KV `json:"kvs,omitempty"`
	// Count is the number of keys in the range, or the number deleted.
	Count int64 `json:"count,omitempty"`
	// More is set if the limit left keys out.
	More bool `json:"more,omitempty"`
	// Succeeded is set if all comparisons of a transaction held.
	Succeeded bool `json:"succeeded,omitempty"`
	// Results has one entry for each request of the executed branch.
	Results []Result `json:"results,omitempty"`
	// Lease is the id of the granted lease.
	Lease int64 `json:"lease,omitempty"`
}

// KV is one version of a key. A deletion has only Key and Modified.
type KV struct {
	// Key and Value may hold any bytes.
	Key   string `json:"key"`
	Value string `json:"value,omitempty"`
	// Created and Modified are the revisions of the key's creation and of this version.
	Created  int64 `json:"created,omitempty"`
	Modified int64 `json:"modified"`
	// Version counts the puts since the creation. It is 0 for an absent key.
	Version int64 `json:"version,omitempty"`
	// Lease is the id of the attached lease, or 0.
	Lease int64 `json:"lease,omitempty"`
}

// Event is a change to one key.
type Event struct {
	// KV is the new version.
	KV KV `json:"kv"`
	// Previous is the version that it replaced, or the zero KV.
	Previous KV `json:"previous,omitzero"`
}

// Exists reports whether kv is neither a deletion nor the zero KV.
func (kv KV) Exists() bool { return kv.Version != 0 }

// CompareKeys orders a and b by key.
func CompareKeys(a, b KV) int { return cmp.Compare(a.Key, b.Key) }

// Equal reports whether two results of a key-value request are identical.
func (r Result) Equal(other Result) bool {
	return r.Revision == other.Revision && r.Count == other.Count && r.More == other.More && r.Succeeded == other.Succeeded &&
		slices.Equal(r.KVs, other.KVs) && slices.EqualFunc(r.Results, other.Results, Result.Equal)
}

// SelectBranch returns Then if succeeded is true, and otherwise Else.
func (r *Request) SelectBranch(succeeded bool) []Request {
	if succeeded {
		return r.Then
	}
	return r.Else
}

// ExecutedSteps yields r with its result, and then every nested request that the result says was executed.
func (r *Request) ExecutedSteps(result *Result) iter.Seq2[*Request, *Result] {
	return func(yield func(*Request, *Result) bool) { r.visitExecutedSteps(result, yield) }
}

func (r *Request) visitExecutedSteps(result *Result, yield func(*Request, *Result) bool) bool {
	branch, proceed := r.SelectBranch(result.Succeeded), yield(r, result)
	for i := 0; proceed && i < min(len(branch), len(result.Results)); i++ {
		proceed = branch[i].visitExecutedSteps(&result.Results[i], yield)
	}
	return proceed
}

func (r Request) String() string {
	if r.Kind == Txn {
		return fmt.Sprintf("txn if %v then %v else %v", r.If, r.Then, r.Else)
	}
	return string(r.Kind) + FormatIfSet(" %s", r.Key) + FormatIfSet(" up to %s", r.End) + FormatIfSet(" = %q", r.Value) +
		FormatIfSet(" lease %x", r.Lease) + FormatIfSet(" for %d s", r.TTL) + FormatIfSet(" at revision %d", r.Revision) +
		FormatIfSet(" limit %d", r.Limit) + FormatIfSet(" serializable=%t", r.Serializable)
}

func (c Compare) String() string {
	if c == (Compare{Key: c.Key, Modified: c.Modified}) {
		return fmt.Sprintf("mod(%s) = %d", c.Key, c.Modified)
	}
	return encodeCompare(c).String()
}

func (r Result) String() string {
	text := FormatIfSet(" revision %d", r.Revision) + FormatIfSet(" lease %x", r.Lease) + FormatIfSet(" succeeded=%t", r.Succeeded) +
		FormatIfSet(" count %d", r.Count) + FormatIfSet(" more=%t", r.More)
	if len(r.KVs) > 0 {
		text += fmt.Sprint(" ", r.KVs)
	}
	if len(r.Results) > 0 {
		text += fmt.Sprint(" ", r.Results)
	}
	return "{" + strings.TrimSpace(text) + "}"
}

func (kv KV) String() string {
	switch {
	case kv == KV{}:
		return "no key"
	case !kv.Exists():
		return kv.Key + " absent" + FormatIfSet(" from revision %d", kv.Modified)
	}
	return fmt.Sprintf("%s = %q (revision %d, created %d, version %d%s)",
		kv.Key, kv.Value, kv.Modified, kv.Created, kv.Version, FormatIfSet(", lease %x", kv.Lease))
}

// FormatIfSet formats value, or returns "" if it is the zero value.
func FormatIfSet[T comparable](format string, value T) string {
	if value == *new(T) {
		return ""
	}
	return fmt.Sprintf(format, value)
}
