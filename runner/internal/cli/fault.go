package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdconform/etcdconform/runner/internal/console"
	"github.com/etcdconform/etcdconform/runner/internal/control"
)

func newFaultCommand() *cobra.Command {
	var latency time.Duration
	var verbLines strings.Builder
	for _, verb := range control.Verbs {
		fmt.Fprintf(&verbLines, "  %-16s%s\n", verb.Name, verb.Summary)
	}
	cmd := &cobra.Command{
		Use:   "fault VERB [MEMBER...]",
		Short: "Inject a fault into the cluster of `up`",
		Long: `Inject a fault into the cluster that $ETCDCONFORM_CONTROL names, and wait until it has taken effect.
MEMBER is a name, such as m0, or "leader". Standard output gets the name of each affected member.

Verbs:
` + verbLines.String() + `
Exit codes: 0 done, 1 the verb failed, 2 wrong usage or no cluster.`,
		Example: `  etcdconform fault kill leader
  etcdconform fault start
  etcdconform fault delay-clients m0 m1 --latency 200ms
  etcdconform fault heal`,
		ValidArgs: control.ListVerbNames(),
		Args:      withUsageError(cobra.MinimumNArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error {
			return sendFaultRequest(cmd, control.Request{Verb: args[0], Members: args[1:], Latency: latency})
		},
	}
	cmd.Flags().DurationVar(&latency, "latency", 500*time.Millisecond, "the `DURATION` that delay-clients adds to each direction")
	return cmd
}

func sendFaultRequest(cmd *cobra.Command, request control.Request) error {
	socketPath := os.Getenv(control.Variable)
	switch _, err := control.FindVerb(request.Verb); {
	case err != nil:
		return err
	case cmd.Flags().Changed("latency") && request.Verb != control.DelayClients:
		return fmt.Errorf("--latency applies only to %s", control.DelayClients)
	case request.Latency <= 0:
		return fmt.Errorf("--latency must be positive, not %s", request.Latency)
	case socketPath == "":
		return fmt.Errorf("%s is not set: run this under `etcdconform up -- COMMAND`, or export the variables that `up` prints", control.Variable)
	}
	response, err := control.SendRequest(cmd.Context(), socketPath, request)
	switch {
	case err != nil:
		return err
	case response.IsRejected:
		return errors.New(response.Error)
	case response.Error != "":
		printError(cmd.ErrOrStderr(), errors.New(response.Error))
		return exitFail
	case response.Note != "":
		console.Printf(cmd.ErrOrStderr(), "note: %s\n", response.Note)
	}
	for _, name := range response.Members {
		console.Printf(cmd.OutOrStdout(), "%s\n", name)
	}
	return nil
}
