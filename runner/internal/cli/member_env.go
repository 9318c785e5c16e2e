package cli

import (
	"errors"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
)

// memberEnvironment is the value of --member-env: variables as NAME=value.
type memberEnvironment []string

var variableAssignment = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*=`)

func (e *memberEnvironment) registerFlag(cmd *cobra.Command) {
	cmd.Flags().Var(e, "member-env", "a variable for every member and for the version probe, such as ETCD_VERIFY=all; repeatable")
}

func (e *memberEnvironment) Type() string   { return "NAME=VALUE" }
func (e *memberEnvironment) String() string { return strings.Join(*e, " ") }

func (e *memberEnvironment) Set(assignment string) error {
	if !variableAssignment.MatchString(assignment) {
		return errors.New("expected NAME=VALUE, as in ETCD_VERIFY=all")
	}
	*e = append(*e, assignment)
	return nil
}
