// Package staticpod reads an etcd Pod's command and variables as the kubelet does.
package staticpod

import (
	"fmt"
	"strings"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings/configfile"
)

// EscapeLiteral escapes text for a Pod's command or variables, where the kubelet would expand $(NAME).
func EscapeLiteral(text string) string { return strings.ReplaceAll(text, "$", "$$") }

// BuildInvocation returns the command line and environment with which a kubelet would start the Pod's etcd.
func BuildInvocation(pod configfile.File) (*framework.Invocation, error) {
	invocation := &framework.Invocation{}
	for _, s := range pod.Settings {
		switch {
		case s.IgnoreReason != "":
		case s.Unresolved != "" || s.SyntaxError != "":
			return nil, fmt.Errorf("the Pod does not settle %s: %s%s", s.Given, s.Unresolved, s.SyntaxError)
		case s.Form == configfile.Variable:
			invocation.Env = append(invocation.Env, s.Given+"="+s.Value)
		default:
			invocation.Args = append(invocation.Args, s.Given+"="+s.Value)
		}
	}
	return invocation, nil
}
