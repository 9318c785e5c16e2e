package openshift

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func parsePrefixes(text string) (all []netip.Prefix) {
	for word := range strings.FieldsSeq(text) {
		all = append(all, netip.MustParsePrefix(word))
	}
	return all
}

func TestBootstrapIP(t *testing.T) {
	const v4, v6, machines = "172.30.0.0/16 fd02::/112", "fd02::/112 172.30.0.0/16", "10.0.0.0/24 fd00::/64"
	route := func(link, destination string, advertised bool) func(*Network) {
		return func(n *Network) { n.Routes = []Route{{link, netip.MustParsePrefix(destination), advertised}} }
	}
	vip := func(n *Network) { n.VIPs = []netip.Addr{netip.MustParseAddr("10.0.0.5")} }
	deprecateFirst := func(n *Network) { n.Addresses[0].Deprecated = true }
	oldField := func(n *Network) { n.DeprecatedMachineCIDR = netip.MustParsePrefix("10.9.0.0/24") }
	for name, row := range map[string]struct {
		services, machines, addresses string
		change                        func(*Network)
		expected                      string
	}{
		"IPv4 first":           {v4, machines, "fd00::1/64 10.1.0.1/24 10.0.0.7/24 10.0.0.8/24", nil, "10.0.0.7"},
		"IPv6 first":           {v6, machines, "10.0.0.7/24 fd00::1/64", nil, "fd00::1"},
		"a VIP":                {v4, machines, "10.0.0.5/24 10.0.0.7/24", vip, "10.0.0.7"},
		"deprecated":           {v6, machines, "fd00::1/64 fd00::2/64", deprecateFirst, "fd00::2"},
		"/128, advertised":     {v6, machines, "fd00::1/128 fd00::2/64", route("eth0", "fd00::/64", true), "fd00::1"},
		"/128, static route":   {v6, machines, "fd00::1/128 fd00::2/64", route("eth0", "fd00::/64", false), "fd00::2"},
		"/128, default route":  {v6, machines, "fd00::1/128 fd00::2/64", route("eth0", "::/0", true), "fd00::2"},
		"/128, other link":     {v6, machines, "fd00::1/128 fd00::2/64", route("eth1", "fd00::/64", true), "fd00::2"},
		"/128, other network":  {v6, machines, "fd00::1/128 fd00::2/64", route("eth0", "fd09::/64", true), "fd00::2"},
		"unfiltered fallback":  {v4, machines, "127.0.0.1/8 fd00::1/64 10.0.0.5/24", vip, "10.0.0.5"},
		"the deprecated field": {v4, "fd00::/64", "10.0.0.7/24 10.9.0.1/24", oldField, "10.9.0.1"},
		"an IPv4 placeholder":  {v4, "192.0.2.0/24 10.0.0.0/24", "192.0.2.1/24 10.0.0.7/24", nil, "10.0.0.7"},
		"an IPv6 placeholder":  {v6, "2001:db8::/32", "2001:db8::1/64", nil, "none of the machine CIDRs"},
		"no service network":   {"", machines, "10.0.0.7/24", nil, "no service CIDR"},
		"no address":           {v6, machines, "10.0.0.7/24 fe80::1/64", nil, "no usable address in fd00::/64"},
	} {
		network := Network{ServiceCIDRs: parsePrefixes(row.services), MachineCIDRs: parsePrefixes(row.machines)}
		for _, prefix := range parsePrefixes(row.addresses) {
			network.Addresses = append(network.Addresses, Address{Interface: "eth0", Prefix: prefix})
		}
		if row.change != nil {
			row.change(&network)
		}
		if ip, err := network.BootstrapIP(); strings.Contains(row.expected, " ") {
			assert.ErrorContains(t, err, row.expected, name)
		} else {
			assert.Equal(t, row.expected, ip.String(), name)
		}
	}
}
