package pki

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"
)

// Options configure a Layout. The zero value is ECDSA keys under one authority.
type Options struct {
	// Key is the type of all private keys. The default is ECDSA.
	Key KeyType
	// SeparateAuthorities gives peer certificates an authority of their own. The default is false.
	SeparateAuthorities bool
	// PeerCommonName is the common name of peer certificates. The default is the member's name.
	PeerCommonName string
	// PeerHosts and ClientHosts are additional host names, for servers with an allow list. A member dials its own
	// client port with its server certificate, so that gets ClientHosts too.
	PeerHosts, ClientHosts []string
}

// Layout is the certificates of one cluster, in one directory.
type Layout struct {
	// ClientCA signs the certificates for client ports, and PeerCA those for peer ports.
	// They are one authority unless Options.SeparateAuthorities is set.
	ClientCA, PeerCA *Authority

	dir     string
	options Options
}

// RootUser is the common name of a Layout's own client, which makes it etcd's root user once auth is on.
const RootUser = "root"

// NewLayout creates the authorities and a client certificate in dir.
func NewLayout(dir string, options Options) (*Layout, error) {
	l := &Layout{dir: dir, options: options}
	var err error
	if l.ClientCA, err = NewAuthority(Request{CommonName: "etcdconform-ca", Key: options.Key}); err != nil {
		return nil, err
	}
	l.PeerCA = l.ClientCA
	if options.SeparateAuthorities {
		if l.PeerCA, err = NewAuthority(Request{CommonName: "etcdconform-peer-ca", Key: options.Key}); err != nil {
			return nil, err
		}
	}
	return l, errors.Join(
		WriteBundle(l.joinPaths("client", "").CA, l.ClientCA),
		WriteBundle(l.joinPaths("peer", "").CA, l.PeerCA),
		issueAndWrite(l.ClientCA, l.ClientRequest(RootUser), l.Client()))
}

// Client returns the files of the layout's own client.
func (l *Layout) Client() Files { return l.joinPaths("client", "client") }

// Member issues a member's server and peer certificates. Calling it again rotates them.
func (l *Layout) Member(name string, hosts []string) (server, peer Files, err error) {
	server, peer = l.joinPaths("client", name+"-server"), l.joinPaths("peer", name+"-peer")
	return server, peer, errors.Join(
		issueAndWrite(l.ClientCA, l.ServerRequest(name, hosts), server),
		issueAndWrite(l.PeerCA, l.PeerRequest(name, hosts), peer))
}

// ClientRequest describes a valid client certificate for a user.
func (l *Layout) ClientRequest(user string) Request {
	return Request{CommonName: user, Hosts: l.options.ClientHosts, Usage: ClientOnly, Key: l.options.Key}
}

// ServerRequest describes a valid certificate for a member's client port.
func (l *Layout) ServerRequest(name string, hosts []string) Request {
	return Request{CommonName: name, Hosts: slices.Concat(hosts, l.options.ClientHosts), Key: l.options.Key}
}

// PeerRequest describes a valid certificate for a member's peer port.
func (l *Layout) PeerRequest(name string, hosts []string) Request {
	return Request{
		CommonName: cmp.Or(l.options.PeerCommonName, name),
		Hosts:      slices.Concat(hosts, l.options.PeerHosts),
		Key:        l.options.Key,
	}
}

func (l *Layout) joinPaths(side, name string) Files {
	return Files{
		CA:   filepath.Join(l.dir, side+"-ca.crt"),
		Cert: filepath.Join(l.dir, name+".crt"),
		Key:  filepath.Join(l.dir, name+".key"),
	}
}

func issueAndWrite(authority *Authority, request Request, files Files) error {
	pair, err := authority.Issue(request)
	if err != nil {
		return err
	}
	return pair.Write(files)
}
