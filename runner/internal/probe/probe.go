// Package probe checks that a running store is usable, and determines its kind and its quota, before any spec runs.
package probe

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/runner/internal/job"
)

const timeout = 10 * time.Second

// NormalizeStore adds a scheme to each endpoint, and rejects contradictory endpoints and certificate flags.
func NormalizeStore(store job.Store) (job.Store, error) {
	if (store.Cert == "") != (store.Key == "") {
		return job.Store{}, errors.New("--cert and --key go together")
	}
	scheme := ""
	if store.CACert != "" || store.Cert != "" {
		scheme = "https"
	}
	rawEndpoints := store.Endpoints
	store.Endpoints = nil
	for _, endpoint := range rawEndpoints {
		full := strings.TrimSpace(endpoint)
		if !strings.Contains(full, "://") {
			full = cmp.Or(scheme, "http") + "://" + full
		}
		address, err := url.Parse(full)
		switch {
		case strings.Contains(full, "@"):
			return job.Store{}, errors.New("--endpoints: a user name or password is not supported: log in with --cert and --key")
		case err != nil || address.Scheme != "http" && address.Scheme != "https" || address.Hostname() == "" || address.Port() == "" ||
			strings.Trim(address.RequestURI(), "/") != "":
			return job.Store{}, fmt.Errorf("--endpoints: %q is not an address such as https://127.0.0.1:2379", endpoint)
		case scheme != "" && address.Scheme != scheme:
			return job.Store{}, fmt.Errorf("--endpoints: %s is not %s, as the certificate flags or the other endpoints require", endpoint, scheme)
		}
		scheme = address.Scheme
		store.Endpoints = append(store.Endpoints, scheme+"://"+address.Host)
	}
	if len(store.Endpoints) == 0 {
		return job.Store{}, errors.New("--endpoints is empty")
	}
	return store, nil
}

// InspectEndpoints queries every endpoint of a normalized store. It fails if one is unusable or reports an alarm.
func InspectEndpoints(ctx context.Context, store job.Store) ([]Endpoint, error) {
	config, err := loadTLSConfig(store)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	endpoints := make([]Endpoint, len(store.Endpoints))
	for i, address := range store.Endpoints {
		group.Go(func() (err error) {
			if endpoints[i], err = inspectEndpoint(ctx, address, config); err != nil {
				return fmt.Errorf("endpoint %s: %w%s", address, err, suggestCause(store, err))
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return endpoints, nil
}

func loadTLSConfig(store job.Store) (*tls.Config, error) {
	if !usesTLS(store) {
		return nil, nil // A nil configuration selects plain text.
	}
	files := pki.Files{CA: store.CACert, Cert: store.Cert, Key: store.Key}
	if store.Cert != "" {
		pair, err := files.LoadCertificate()
		if err != nil {
			return nil, fmt.Errorf("--cert %s with --key %s: %w", store.Cert, store.Key, err)
		}
		if time.Now().After(pair.Leaf.NotAfter) {
			return nil, fmt.Errorf("--cert: the certificate %s expired on %s", store.Cert, pair.Leaf.NotAfter.Format(time.DateOnly))
		}
	}
	config, err := files.LoadClientTLSConfig()
	if err != nil {
		return nil, fmt.Errorf("--cacert %s: %w", store.CACert, err)
	}
	if x509.NewCertPool().Equal(config.RootCAs) {
		return nil, fmt.Errorf("--cacert %s holds no PEM certificate", store.CACert)
	}
	return config, nil
}

func usesTLS(store job.Store) bool { return strings.HasPrefix(store.Endpoints[0], "https:") }

// suggestCause names the likely cause of err. A server that rejects a client often only closes the connection.
func suggestCause(store job.Store, err error) string {
	containsAny := func(phrases ...string) bool {
		for _, phrase := range phrases {
			if strings.Contains(err.Error(), phrase) {
				return true
			}
		}
		return false
	}
	connectionClosed := containsAny("server preface", "remote error", "broken pipe", "connection reset", "handshake failed: EOF")
	switch {
	case containsAny("x509:"):
		return " (check the server's certificate against --cacert and the endpoint's name)"
	case containsAny("no answer to Range"):
		return " (the cluster may have lost quorum)"
	case containsAny("does not look like a TLS handshake", "handshake failed: EOF"):
		return " (the server may not speak TLS: try http://)"
	case connectionClosed && !usesTLS(store):
		return " (the server may expect TLS: try https:// with --cacert)"
	case connectionClosed && store.Cert == "":
		return " (the server may require a client certificate: give --cert and --key)"
	case connectionClosed:
		return " (the server may have refused the client certificate in --cert)"
	}
	return ""
}
