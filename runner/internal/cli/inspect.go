package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/container"
	"github.com/etcdconform/etcdconform/framework/settings/configfile"
	"github.com/etcdconform/etcdconform/framework/settings/inspect"
	"github.com/etcdconform/etcdconform/runner/internal/console"
	"github.com/etcdconform/etcdconform/runner/internal/gate"
	"github.com/etcdconform/etcdconform/runner/internal/job"
	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/internal/text"
	"github.com/etcdconform/etcdconform/runner/internal/verdict"
)

func newInspectCommand() *cobra.Command {
	var (
		sources sourceFlags
		etcd    string
		asJSON  bool
	)
	cmd := &cobra.Command{
		Use:   "inspect FILE",
		Short: "Show what each setting of a configuration would do on an etcd",
		Long: `Show what each setting of a configuration would do on an etcd, by probing that etcd.

FILE is an etcd configuration file, a Pod, workload or ConfigMap, a configuration of kubeadm, Talos, k3s
or RKE2, a systemd unit, an env file, a shell or run script, a supervisord program, a Compose file, a
Dockerfile, a GitHub Actions workflow, a file of arguments or a line of ps. Nothing that it names is run,
dialled, read or written.

  kept         "run --config" and "up --config" use it
  replaced     an address, path or identity: test members have their own
  dropped      no server setting, or one that test members cannot use
  ineffective  that etcd ignores it
  unsafe       it loses data
  fatal        that etcd would not start

Exit codes: 0 none is ineffective, unsafe or fatal, 1 some are, 2 wrong usage or unusable input.`,
		Example: `  etcdconform inspect /etc/kubernetes/manifests/etcd.yaml --etcd 3.7
  etcdconform inspect etcd.env --etcd ./vendor-etcd --json`,
		Args: withUsageError(cobra.ExactArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := loadConfiguredBinary(cmd, args[0], sources.newResolver(cmd), etcd)
			if err != nil {
				return err
			}
			if asJSON {
				err = c.printJSON(cmd.OutOrStdout())
			} else {
				err = c.printTable(cmd.OutOrStdout())
			}
			if err == nil && len(c.Problems()) > 0 {
				return exitFail
			}
			return err
		},
	}
	cmd.Flags().StringVar(&etcd, "etcd", job.GetDefaultSource(), "`SOURCE` of the etcd to ask")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	registerFormatFlag(cmd)
	sources.registerFlags(cmd)
	return cmd
}

// registerFormatFlag adds --format to a command that calls loadConfiguredBinary or readConfiguration.
func registerFormatFlag(cmd *cobra.Command) {
	cmd.Flags().Var(new(configfile.Format), "format",
		"read the configuration as `FORMAT` instead of detecting it: "+strings.Join(configfile.ListFormats(), ", "))
	_ = cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions(configfile.ListFormats(), cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
}

// configuredBinary is an etcd binary with the inspection of the user's configuration, which is empty if there is none.
type configuredBinary struct {
	inspect.Inspection
	binary binaries.Binary
	path   string
	format configfile.Format
	file   configfile.File
}

// loadConfiguredBinary reads the file before it resolves the binary, so that an invalid file causes no download.
func loadConfiguredBinary(cmd *cobra.Command, path string, resolver binaries.Resolver, source string) (c configuredBinary, err error) {
	// An empty --config "$UNSET" is an error, not a run without a configuration.
	given := path != "" || cmd.Name() == "inspect" || cmd.Flags().Changed("config")
	c.path, c.format = path, getFormat(cmd)
	if given {
		if c.file, err = readConfiguration(cmd, path); err != nil {
			return c, err
		}
	} else if c.format != configfile.AutoDetect {
		return c, errors.New("--format describes the file of --config, which is not given")
	}
	if c.binary, err = resolver.Resolve(cmd.Context(), source); err != nil {
		return c, fmt.Errorf("--etcd: %w", err)
	}
	if !given {
		return c, nil
	}
	c.Inspection, err = inspect.InspectSettings(cmd.Context(), c.file, c.binary, newProber(c.binary))
	if err == nil && cmd.Name() != "inspect" && cmd.Name() != "up" {
		err = requireTestableSetting(path, c.Inspection)
	}
	return c, err
}

// getFormat returns the value of the flag that registerFormatFlag adds, or AutoDetect if cmd lacks that flag.
func getFormat(cmd *cobra.Command) configfile.Format {
	if flag := cmd.Flags().Lookup("format"); flag != nil {
		return configfile.Format(flag.Value.String())
	}
	return configfile.AutoDetect
}

// readConfiguration reads the file at path in the format that cmd's flag names, and registers its secrets for redaction.
func readConfiguration(cmd *cobra.Command, path string) (configfile.File, error) {
	file, err := configfile.ReadAs(path, getFormat(cmd))
	// A cluster token is often part of the file's name, which rerun commands need.
	text.RegisterSecrets(slices.DeleteFunc(file.ListSecrets(), func(secret string) bool { return strings.Contains(path, secret) })...)
	return file, err
}

// requireTestableSetting keeps a verdict from suggesting that a configuration was tested, if none of its settings affects the run.
func requireTestableSetting(path string, inspection inspect.Inspection) error {
	if slices.ContainsFunc(inspection.Settings, func(s inspect.Setting) bool { return s.Status != inspect.Dropped && s.Name != "config-file" }) {
		return nil
	}
	message := path + " gives etcd no setting that can be tested"
	if len(inspection.Unseen) > 0 {
		message += "; not seen: " + strings.Join(inspection.Unseen, "; ")
	}
	return errors.New(message)
}

func newProber(binary binaries.Binary) inspect.Prober {
	if binary.Image == "" {
		return inspect.NewLocalProber(binary)
	}
	return func(ctx context.Context, probe inspect.Probe) (string, error) {
		output, _, err := container.RunAndCaptureOutput(ctx, binary, probe.Dir, framework.Invocation{Args: probe.Args, Env: probe.Env})
		return output, err
	}
}

var statusesBySeverity = []inspect.Status{inspect.Fatal, inspect.Unsafe, inspect.Ineffective, inspect.Kept, inspect.Replaced, inspect.Dropped}

// printJSON prints the inspection. GitHub's runner interprets "##[" anywhere in a line, so that is written with a JSON escape.
func (c configuredBinary) printJSON(out io.Writer) error {
	var encoded strings.Builder
	if err := printJSON(&encoded, c.Inspection); err != nil {
		return err
	}
	_, err := io.WriteString(out, strings.ReplaceAll(encoded.String(), "##[", `##\u005b`))
	return err
}

func (c configuredBinary) printTable(out io.Writer) error {
	if len(c.Settings) > 0 {
		table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "STATUS\tSETTING\tVALUE\tNOTE")
		// The most severe come last, where they stay visible on a terminal.
		for _, status := range slices.Backward(statusesBySeverity) {
			for _, s := range c.Settings {
				if s.Status == status {
					console.Printf(table, "%s\t%s\t%s\t%s\n", s.Status, s.Name, text.JoinLines(text.Truncate(s.Value, 40)), s.Note)
				}
			}
		}
		if err := table.Flush(); err != nil {
			return err
		}
		fmt.Fprintln(out)
	}
	c.printSummary(out)
	return nil
}

// printSummary counts the settings, and names what could not be seen or tested.
func (c configuredBinary) printSummary(out io.Writer) {
	if c.path == "" {
		return
	}
	counts := map[inspect.Status]int{}
	for _, s := range c.Settings {
		counts[s.Status]++
	}
	parts := []string{text.FormatCount(len(c.Settings), "setting")}
	for _, status := range statusesBySeverity {
		if counts[status] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[status], status))
		}
	}
	console.Printf(out, "%s (%s) on %s: %s\n", c.path, c.file.Kind, describeBinary(c.binary), strings.Join(parts, ", "))
	for _, source := range c.Unseen {
		console.Printf(out, "Not seen, so not tested: %s\n", source)
	}
	if len(c.NotChecked) > 0 {
		console.Printf(out, "Parts of the Pod that are not checked: %s\n", strings.Join(c.NotChecked, ", "))
	}
}

// applyToRun passes the configuration to the specs, and records it in the report.
func (c configuredBinary) applyToRun(g *gate.Gate, r *report.Report) {
	if c.path == "" {
		return
	}
	g.Job.Settings, g.Job.Shape = c.Values, c.Shape
	r.Config = &report.Config{File: filepath.Base(c.path), SHA256: c.file.SHA256, Inspection: c.Inspection}
	rerun := []string{os.Args[0], "inspect", c.path, "--etcd", c.binary.Source}
	if c.format != configfile.AutoDetect {
		rerun = append(rerun, "--format", string(c.format))
	}
	verdict.AddConfigFailure(r, shellescape.QuoteCommand(rerun))
}

// checkProblems prints a warning for each fatal, unsafe or ineffective setting, and returns exitFail if one is fatal.
func (c configuredBinary) checkProblems(out io.Writer) (err error) {
	c.printSummary(out)
	for _, problem := range c.Problems() {
		console.Printf(out, "warning: %s\n", problem)
		if problem.Status == inspect.Fatal {
			err = exitFail
		}
	}
	return err
}
