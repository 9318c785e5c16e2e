package pki

import (
	"crypto/rsa"
	"crypto/x509"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

func verifyCertificate(authority *Authority, leaf *x509.Certificate, host string, usage x509.ExtKeyUsage) error {
	roots := x509.NewCertPool()
	roots.AddCert(authority.Certificate)
	_, err := leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host, KeyUsages: []x509.ExtKeyUsage{usage}})
	return err
}

func TestInvalidCertificatesFailWithDistinctErrors(t *testing.T) {
	layout, err := NewLayout(t.TempDir(), Options{SeparateAuthorities: true})
	require.NoError(t, err)
	good := layout.ServerRequest("m0", []string{"127.0.0.1"})
	for name, tc := range map[string]struct {
		signer   *Authority
		request  Request
		expected string
	}{
		"good":            {layout.ClientCA, good, ""},
		"expired":         {layout.ClientCA, good.Expired(), "expired"},
		"wrong name":      {layout.ClientCA, good.WithWrongName(), "not 127.0.0.1"},
		"wrong authority": {layout.PeerCA, good, "unknown authority"},
		"wrong usage":     {layout.ClientCA, Request{Hosts: good.Hosts, Usage: ClientOnly}, "key usage"},
	} {
		t.Run(name, func(t *testing.T) {
			leaf, err := tc.signer.Issue(tc.request)
			require.NoError(t, err)
			err = verifyCertificate(layout.ClientCA, leaf.Certificate, "127.0.0.1", x509.ExtKeyUsageServerAuth)
			if tc.expected == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, tc.expected)
			}
		})
	}
}

func TestMemberFilesArePrivateAndRotate(t *testing.T) {
	layout, err := NewLayout(t.TempDir(), Options{Key: RSA, PeerCommonName: "peers"})
	require.NoError(t, err)
	_, peer, err := layout.Member("m0", []string{"localhost"})
	require.NoError(t, err)
	first, err := peer.LoadCertificate()
	require.NoError(t, err)
	require.IsType(t, &rsa.PrivateKey{}, first.PrivateKey)
	require.Equal(t, "peers", first.Leaf.Subject.CommonName)
	require.NoError(t, verifyCertificate(layout.PeerCA, first.Leaf, "localhost", x509.ExtKeyUsageClientAuth))

	_, _, err = layout.Member("m0", []string{"localhost"})
	require.NoError(t, err)
	second, err := peer.LoadCertificate()
	require.NoError(t, err)
	require.NotEqual(t, first.Leaf.SerialNumber, second.Leaf.SerialNumber)
	if info, err := os.Stat(peer.Key); runtime.GOOS != "windows" {
		require.NoError(t, err)
		require.Equal(t, os.FileMode(0o600), info.Mode())
	}
}

func TestRevokeListsOnlyGivenCertificates(t *testing.T) {
	authority, err := NewAuthority(Request{CommonName: "ca"})
	require.NoError(t, err)
	leaf, err := authority.Issue(Request{CommonName: "leaf"})
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "crl")
	require.NoError(t, authority.Revoke(path, leaf))

	der, err := os.ReadFile(path)
	require.NoError(t, err)
	list, err := x509.ParseRevocationList(der)
	require.NoError(t, err)
	require.NoError(t, list.CheckSignatureFrom(authority.Certificate))
	require.Len(t, list.RevokedCertificateEntries, 1)
	require.Equal(t, leaf.Certificate.SerialNumber, list.RevokedCertificateEntries[0].SerialNumber)
}
