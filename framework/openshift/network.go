package openshift

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// Network describes the installation's networks and the bootstrap machine's interfaces.
type Network struct {
	// ServiceCIDRs, ClusterCIDRs and MachineCIDRs are the networks of install-config.yaml. The first of ServiceCIDRs
	// is required, and decides the preferred address family.
	ServiceCIDRs, ClusterCIDRs, MachineCIDRs []netip.Prefix
	// DeprecatedMachineCIDR is used if none of MachineCIDRs has the preferred family. The default is none.
	DeprecatedMachineCIDR netip.Prefix
	// VIPs are the virtual API and DNS addresses of a bare-metal installation. The default is none.
	VIPs []netip.Addr
	// Addresses are the bootstrap machine's addresses.
	Addresses []Address
	// Routes are the bootstrap machine's routes. The default is none.
	Routes []Route
}

// Address is one address of a network interface.
type Address struct {
	// Interface is the interface's name.
	Interface string
	// Prefix is the address with the prefix length of its network.
	Prefix netip.Prefix
	// Deprecated marks an IPv6 address whose preferred lifetime has expired.
	Deprecated bool
}

// Route is one route through a network interface.
type Route struct {
	// Interface is the interface's name.
	Interface string
	// Destination is the destination network. Its prefix length is 0 for the default route.
	Destination netip.Prefix
	// RouterAdvertised marks a route that came from an IPv6 router advertisement.
	RouterAdvertised bool
}

func (n Network) prefersIPv6() (bool, error) {
	if len(n.ServiceCIDRs) == 0 {
		return false, errors.New("there is no service CIDR to tell the address family")
	}
	return n.ServiceCIDRs[0].Addr().Is6(), nil
}

// selectMachineCIDR is the first machine network of the preferred family that is not a placeholder from documentation.
func (n Network) selectMachineCIDR() (netip.Prefix, error) {
	ipv6, err := n.prefersIPv6()
	if err != nil {
		return netip.Prefix{}, err
	}
	for _, cidr := range slices.Concat(n.MachineCIDRs, []netip.Prefix{n.DeprecatedMachineCIDR}) {
		placeholder := strings.HasPrefix(cidr.String(), "192.0.2.") || strings.HasPrefix(cidr.String(), "2001:db8:")
		if cidr.IsValid() && cidr.Addr().Is6() == ipv6 && !placeholder {
			return cidr, nil
		}
	}
	return netip.Prefix{}, fmt.Errorf("none of the machine CIDRs %v is usable beside the service CIDR %s", n.MachineCIDRs, n.ServiceCIDRs[0])
}

// BootstrapIP returns the first routable address in the machine network that is neither deprecated nor a VIP. If there
// is none, it returns the first global unicast address of that family.
func (n Network) BootstrapIP() (netip.Addr, error) {
	cidr, err := n.selectMachineCIDR()
	if err != nil {
		return netip.Addr{}, err
	}
	for _, a := range n.Addresses {
		if ip := a.Prefix.Addr(); cidr.Contains(ip) && (ip.Is4() || !a.Deprecated) && !slices.Contains(n.VIPs, ip) && n.isRoutable(a) {
			return ip, nil
		}
	}
	for _, a := range n.Addresses {
		if ip := a.Prefix.Addr(); ip.IsGlobalUnicast() && ip.Is6() == cidr.Addr().Is6() {
			return ip, nil
		}
	}
	return netip.Addr{}, fmt.Errorf("the bootstrap machine has no usable address in %s, and no global one of that family", cidr)
}

// isRoutable requires an advertised route for a /128 address, which comes from DHCPv6 and does not identify its
// network.
func (n Network) isRoutable(a Address) bool {
	return a.Prefix.Bits() != 128 || slices.ContainsFunc(n.Routes, func(r Route) bool {
		return r.Interface == a.Interface && r.RouterAdvertised && r.Destination.Bits() > 0 && r.Destination.Contains(a.Prefix.Addr())
	})
}

// NewLoopbackNetwork describes a machine whose bootstrap IP is 127.0.0.1.
func NewLoopbackNetwork() Network {
	return Network{
		ServiceCIDRs: []netip.Prefix{netip.MustParsePrefix("172.30.0.0/16")},
		ClusterCIDRs: []netip.Prefix{netip.MustParsePrefix("10.128.0.0/14")},
		MachineCIDRs: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")},
		Addresses:    []Address{{Interface: "lo", Prefix: netip.MustParsePrefix("127.0.0.1/8")}},
	}
}
