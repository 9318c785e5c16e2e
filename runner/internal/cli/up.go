package cli

import (
	"errors"
	"fmt"
	"math"
	"os/exec"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/container"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/internal/console"
	"github.com/etcdconform/etcdconform/runner/internal/control"
	"github.com/etcdconform/etcdconform/runner/internal/job"
	"github.com/etcdconform/etcdconform/runner/internal/text"
)

type upFlags struct {
	sourceFlags
	etcd, config              string
	members, clientPort       int
	asJSON, plaintext, direct bool
	startTimeout              time.Duration
}

func newUpCommand() *cobra.Command {
	var f upFlags
	cmd := &cobra.Command{
		Use:   "up [flags] [-- COMMAND...]",
		Short: "Start a cluster for your own tests, or to use by hand",
		Long: `Start a cluster on this machine, and keep it until interrupted. Its data is then removed.

Once it is ready, standard output gets "export" lines for ETCDCTL_* and for ETCDCONFORM_CONTROL, which "fault" needs.
With a COMMAND, up runs it with those variables instead, removes the cluster, and exits with the command's code.`,
		Example: `  etcdconform up -- pytest
  etcdconform up --etcd 3.6 --members 5 > cluster.env
  etcdconform up --members 1 --plaintext --client-port 2379 --json`,
		Args: func(cmd *cobra.Command, args []string) error {
			switch dashIndex := cmd.ArgsLenAtDash(); {
			case len(args) > 0 && dashIndex != 0:
				return fmt.Errorf("wrong arguments %q: the usage is %s", args, cmd.UseLine())
			case len(args) == 0 && dashIndex == 0:
				return errors.New("-- must be followed by a command")
			}
			return nil
		},
		RunE: f.runCluster,
	}
	cmd.Flags().StringVar(&f.etcd, "etcd", job.GetDefaultSource(), "`SOURCE` of the etcd to start (or $ETCDCONFORM_ETCD)")
	cmd.Flags().IntVar(&f.members, "members", 3, "start `N` members, from 1 to 9")
	cmd.Flags().StringVar(&f.config, "config", "", "take the etcd settings in `FILE` (see inspect)")
	registerFormatFlag(cmd)
	cmd.Flags().BoolVar(&f.plaintext, "plaintext", false, "serve clients without TLS")
	cmd.Flags().IntVar(&f.clientPort, "client-port", 0, "the first member's client `PORT` (default a free one)")
	cmd.Flags().BoolVar(&f.asJSON, "json", false, "print one line of JSON when ready, instead of the export lines")
	cmd.Flags().BoolVar(&f.direct, "direct", false, "use no proxies and no simulated disk; only the faults of processes then work")
	cmd.Flags().DurationVar(&f.startTimeout, "start-timeout", time.Minute, "wait this `DURATION` for a member to start")
	f.registerFlags(cmd)
	return cmd
}

func (f *upFlags) validateFlags(cmd *cobra.Command) error {
	switch {
	case f.members < 1 || f.members > framework.MaxMembers:
		return fmt.Errorf("--members must be from 1 to %d", framework.MaxMembers)
	case cmd.Flags().Changed("client-port") && (f.clientPort < 1 || f.clientPort > math.MaxUint16):
		return fmt.Errorf("--client-port must be from 1 to %d", math.MaxUint16)
	case f.startTimeout <= 0:
		return errors.New("--start-timeout must be positive")
	}
	return nil
}

func (f *upFlags) buildConfig(c configuredBinary) framework.Config {
	config := framework.Config{
		Members: f.members, Binary: c.binary, Settings: c.Values, Shape: c.Shape, ClientPort: f.clientPort, StartTimeout: f.startTimeout,
	}
	if f.plaintext {
		config.Shape.Client = settings.Plain // The peers keep their TLS, which `fault isolate` needs.
	}
	if c.binary.Image != "" {
		config.Runtime = container.Runtime{}
	}
	if !f.direct {
		control.EnableFaults(&config)
	}
	return config
}

func (f *upFlags) runCluster(cmd *cobra.Command, args []string) (err error) {
	if err := f.validateFlags(cmd); err != nil {
		return err
	}
	var command *exec.Cmd
	if len(args) > 0 {
		if command, err = newUserCommand(cmd, args); err != nil {
			return err
		}
	}
	ctx := cmd.Context()
	ignoreBrokenPipe()
	removeStaleResources(ctx)
	c, err := loadConfiguredBinary(cmd, f.config, f.newResolver(cmd), f.etcd)
	if err != nil {
		return err
	}
	if err := c.checkProblems(cmd.ErrOrStderr()); err != nil {
		return err
	}
	cluster, err := framework.Start(ctx, f.buildConfig(c))
	if err != nil {
		return err
	}
	server, err := control.StartServer(cluster)
	if err != nil {
		return errors.Join(err, cluster.Close())
	}
	err = f.useCluster(cmd, cluster, describeCluster(cluster, server.SocketPath), command)
	if closeErr := errors.Join(server.Close(), cluster.Close()); closeErr != nil {
		printError(cmd.ErrOrStderr(), closeErr)
		if err == nil {
			return exitFail
		}
	}
	return err
}

// useCluster announces the cluster, and returns when command has exited. Without a command, it returns after a signal
// or when the cluster fails.
func (f *upFlags) useCluster(cmd *cobra.Command, cluster *framework.Cluster, description clusterDescription, command *exec.Cmd) (err error) {
	if f.asJSON {
		err = description.printJSON(cmd.OutOrStdout())
	} else if command == nil {
		err = description.printExports(cmd.OutOrStdout())
	}
	if err != nil {
		return err
	}
	if command != nil {
		command.Env = description.buildEnvironment()
		return runUserCommand(cmd, command)
	}
	console.Printf(cmd.ErrOrStderr(), "%s is up, with %s. Ctrl-C ends it and removes its data.\n",
		describeBinary(cluster.Config().Binary), text.FormatCount(f.members, "member"))
	select {
	case <-cmd.Context().Done():
	case <-cluster.Failed():
	}
	return nil
}
