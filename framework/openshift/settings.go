package openshift

import (
	"context"
	"errors"
	"strconv"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
)

const (
	cipherSuites = "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256," +
		"TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384"
	minTLSVersion = "TLS1.2"
	nodeQuota     = "8589934592"
)

// computeSettings returns OpenShift's settings, overridden by the cluster's. The learner limit and the TLS policy
// cannot be overridden, because the procedures and the certificates depend on them.
func computeSettings(ctx context.Context, c *framework.Cluster, install InstallConfig) (settings.Values, error) {
	learnerLimit, replicas := "max-learners", strconv.Itoa(install.Topology.Replicas)
	defaults := settings.Values{
		"logger": "zap", "log-level": "info", "metrics": "extensive", "enable-pprof": "true",
		"feature-gates": "InitialCorruptCheck=true", "socket-reuse-address": "true",
		"warning-apply-duration": "200ms", "watch-progress-notify-interval": "5s",
		"cipher-suites": cipherSuites, "tls-min-version": minTLSVersion,
	}
	hasLearnerLimit := c.Config().Binary.Version.Has(fixtures.LearnerLimit)
	var err error
	if !hasLearnerLimit {
		// Only OpenShift's fork has this flag. Probing it separately usually avoids a probe for each other setting.
		learnerLimit = "experimental-max-learners"
		if hasLearnerLimit, err = acceptsSettings(ctx, c, settings.Values{learnerLimit: replicas}); err != nil {
			return nil, err
		}
	}
	if hasLearnerLimit {
		defaults[learnerLimit] = replicas
	}
	defaults, err = filterAcceptedSettings(ctx, c, defaults)
	values, _ := install.Platform.Timing().MergeOverrides(defaults)
	values, _ = values.MergeOverrides(c.Config().Settings)
	for _, name := range []string{
		learnerLimit, "cipher-suites", "tls-min-version",
		"peer-cert-allowed-cn", "peer-cert-allowed-hostname", "client-cert-allowed-hostname",
	} {
		if value, hasDefault := defaults[name]; hasDefault {
			values[name] = value
		} else if values[name] != "" {
			values[name] = framework.Omit
		}
	}
	return values, err
}

// filterAcceptedSettings returns those of values that the cluster's binary accepts.
func filterAcceptedSettings(ctx context.Context, c *framework.Cluster, values settings.Values) (settings.Values, error) {
	if all, err := acceptsSettings(ctx, c, values); all || err != nil {
		return values, err
	}
	for _, one := range values.SplitSettings() {
		known, err := acceptsSettings(ctx, c, one)
		if err != nil {
			return nil, err
		}
		if !known {
			values = values.ExcludeSettings(one)
		}
	}
	return values, nil
}

func acceptsSettings(ctx context.Context, c *framework.Cluster, values settings.Values) (bool, error) {
	binary := c.Config().Binary
	_, err := c.RunTool(ctx, binary, framework.Invocation{Args: append(values.TranslateForVersion(binary.Version).Flags(), "--version")})
	if exit, ended := errors.AsType[*framework.Exit](err); ended && exit.Code > 0 {
		return false, nil
	}
	return err == nil, err
}
