// Package cli is the command line: flags in, exit code out.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/grpc/grpclog"

	"github.com/etcdconform/etcdconform/runner/internal/catalog"
	"github.com/etcdconform/etcdconform/runner/internal/console"
	"github.com/etcdconform/etcdconform/runner/internal/render"
	"github.com/etcdconform/etcdconform/runner/internal/text"
)

// exitStatus is returned by a command that has already printed its result. Any other error is printed, and exits with
// exitUsage.
type exitStatus int

const (
	exitFail       exitStatus = 1
	exitUsage      exitStatus = 2
	exitIncomplete exitStatus = 3
)

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// Main runs the program and returns its exit code.
func Main(suites []catalog.Suite) int {
	// Linking the API server makes gRPC log each failed dial, beside the one message that names the cause.
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, io.Discard))
	err := newRootCommand(suites).ExecuteContext(newSignalContext())
	var status exitStatus
	if err != nil && !errors.As(err, &status) {
		printError(os.Stderr, err)
		status = exitUsage
	}
	return int(status)
}

func printError(out io.Writer, err error) { console.Printf(out, "etcdconform: %v\n", err) }

func newSignalContext() context.Context {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // Respect nohup.
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	// A later signal ends the program at once. The delay ignores the duplicate of the first that make and timeout
	// send.
	context.AfterFunc(ctx, func() { time.AfterFunc(2*time.Second, stop) })
	return ctx
}

// ignoreBrokenPipe lets a command clean up and write its report after Ctrl-C has ended the "tee" that read its output.
func ignoreBrokenPipe() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }

func newRootCommand(suites []catalog.Suite) *cobra.Command {
	root := &cobra.Command{
		Use:   "etcdconform",
		Short: "Test an etcd on real multi-member TLS clusters",
		Long: `etcdconform starts real etcd clusters, checks etcd's guarantees on them and gives a verdict.

A SOURCE names an etcd: "embedded", a version (3.6.18, or 3.6 for the pinned patch), an executable,
a directory holding one, a release archive, an etcd checkout, or image:REF.

Exit codes: 0 pass, 1 fail, 2 wrong usage or unusable input, 3 incomplete.`,
		Example: `  etcdconform run --profile smoke
  etcdconform run --etcd ./etcd-v3.7.6-linux-amd64.tar.gz --profile release
  etcdconform up --etcd 3.6`,
		Version:       getHarnessVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			registerSecrets(cmd.Flags())
			return rejectEmptyFlags(cmd.Flags())
		},
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w (see %s --help)", err, cmd.CommandPath())
	})
	root.AddCommand(
		newRunCommand(suites),
		newListCommand(suites),
		newCheckUpgradeCommand(suites),
		newDefectsCommand(suites),
		newBisectCommand(suites),
		newUpCommand(),
		newFaultCommand(),
		newFetchCommand(),
		newInspectCommand(),
		newCompareCommand(),
		newMergeCommand(),
		newCacheCommand(),
		newVersionCommand(),
	)
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		if cmd.HasSubCommands() {
			// By default, cobra responds to a mistyped subcommand with the help text and exit code 0.
			cmd.Args = cobra.NoArgs
			cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		}
	}
	return root
}

// rejectEmptyFlags keeps an unset "$VARIABLE" from silently selecting a flag's default.
func rejectEmptyFlags(flags *pflag.FlagSet) (err error) {
	isBlank := func(value string) bool { return strings.TrimSpace(value) == "" }
	flags.Visit(func(flag *pflag.Flag) {
		values := []string{flag.Value.String()}
		if list, isList := flag.Value.(pflag.SliceValue); isList {
			values = list.GetSlice()
		}
		if len(values) == 0 || slices.ContainsFunc(values, isBlank) {
			err = fmt.Errorf("--%s is empty", flag.Name)
		}
	})
	return err
}

// withUsageError checks the number of arguments, and prints the usage if it is wrong.
func withUsageError(count cobra.PositionalArgs) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if count(cmd, args) != nil {
			return fmt.Errorf("wrong arguments %q: the usage is %s", args, cmd.UseLine())
		}
		return nil
	}
}

func registerCompletion(cmd *cobra.Command, flag string, values ...string) {
	// This fails only for a flag that does not exist, and costs only its completion.
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
}

func printJSON[T any](out io.Writer, value T) error {
	text.SanitizeFields(&value)
	encoded, err := render.FormatJSON(value)
	if err == nil {
		_, err = out.Write(encoded)
	}
	return err
}
