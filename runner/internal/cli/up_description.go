package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/internal/control"
)

// clusterDescription tells a client how to reach the cluster of `up`. It is the output of --json.
type clusterDescription struct {
	Endpoints []string `json:"endpoints"`
	// CACert, Cert and Key are empty if the client port has no TLS.
	CACert  string              `json:"cacert"`
	Cert    string              `json:"cert"`
	Key     string              `json:"key"`
	Control string              `json:"control"`
	Members []memberDescription `json:"members"`
}

type memberDescription struct {
	Name string `json:"name"`
	// PID is 0 for a member in a container.
	PID       int    `json:"pid"`
	ClientURL string `json:"clientURL"`
}

func describeCluster(cluster *framework.Cluster, socketPath string) clusterDescription {
	files := cluster.ClientFiles()
	d := clusterDescription{Endpoints: cluster.Endpoints(), CACert: files.CA, Cert: files.Cert, Key: files.Key, Control: socketPath}
	for _, m := range cluster.Members() {
		d.Members = append(d.Members, memberDescription{Name: m.Name, PID: m.PID(), ClientURL: m.ClientURL()})
	}
	return d
}

type environmentVariable struct{ name, value string }

// listVariables lists the cluster's variables. An empty value means that the variable must not be set.
func (d clusterDescription) listVariables() []environmentVariable {
	return []environmentVariable{
		{"ETCDCTL_ENDPOINTS", strings.Join(d.Endpoints, ",")},
		{"ETCDCTL_CACERT", d.CACert}, {"ETCDCTL_CERT", d.Cert}, {"ETCDCTL_KEY", d.Key},
		{control.Variable, d.Control},
	}
}

// buildEnvironment returns the environment of this process, with the cluster's variables in place of inherited ones.
func (d clusterDescription) buildEnvironment() []string {
	environment := os.Environ()
	for _, v := range d.listVariables() {
		environment = slices.DeleteFunc(environment, func(entry string) bool { return strings.HasPrefix(entry, v.name+"=") })
		if v.value != "" {
			environment = append(environment, v.name+"="+v.value)
		}
	}
	return environment
}

// printExports writes once, so that a script which waits for any output finds all of it. So does printJSON.
func (d clusterDescription) printExports(out io.Writer) error {
	var lines strings.Builder
	for _, v := range d.listVariables() {
		if v.value != "" {
			fmt.Fprintf(&lines, "export %s=%s\n", v.name, shellescape.Quote(v.value))
		}
	}
	_, err := io.WriteString(out, lines.String())
	return err
}

func (d clusterDescription) printJSON(out io.Writer) error { return json.NewEncoder(out).Encode(d) }

// printExports prints the export lines of a cluster that has no control socket.
func printExports(out io.Writer, cluster *framework.Cluster) error {
	return describeCluster(cluster, "").printExports(out)
}
