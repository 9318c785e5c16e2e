package configfile

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

// commandWrapper is a program that runs the command given after its own arguments.
type commandWrapper struct {
	// optionsWithValue lists the options whose value is the next word.
	optionsWithValue string
	operands         int
	// readsVariables is set if the wrapper adds variables from outside the file.
	readsVariables bool
}

var wrappers = map[string]commandWrapper{
	"catatonit": {}, "chroot": {operands: 1}, "chrt": {operands: 1}, "command": {}, "daemon": {optionsWithValue: "--user --pidfile -u -p -P -o"},
	"dumb-init": {}, "env": {optionsWithValue: "-u --unset -C --chdir"},
	"exec": {optionsWithValue: "-a"}, "flock": {optionsWithValue: "-w -E", operands: 1}, "go-runner": {}, "gosu": {operands: 1},
	"ionice": {optionsWithValue: "-c -n --class --classdata"}, "nice": {optionsWithValue: "-n --adjustment"}, "nohup": {},
	"numactl": {optionsWithValue: "-C -N -m -i -p"}, "prlimit": {}, "runuser": {optionsWithValue: "-u -g"},
	"setpriv": {optionsWithValue: "--reuid --regid"}, "setsid": {}, "stdbuf": {optionsWithValue: "-i -o -e"}, "su-exec": {operands: 1},
	"sudo": {optionsWithValue: "-u -g --user --group"}, "systemd-run": {optionsWithValue: "-u -p --unit --property"}, "taskset": {operands: 1},
	"time": {}, "timeout": {optionsWithValue: "-s -k", operands: 1}, "tini": {optionsWithValue: "-p -e"},

	// runit, daemontools, s6 and execline
	"chpst": {optionsWithValue: "-u -U -b -e -/ -C -n -l -L -m -d -o -p -f -c"}, "setuidgid": {operands: 1}, "setuser": {operands: 1},
	"envuidgid": {operands: 1}, "envdir": {operands: 1, readsVariables: true}, "softlimit": {optionsWithValue: "-m -d -s -l -a -o -p -f -c"},
	"s6-setuidgid": {operands: 1}, "s6-envuidgid": {operands: 1}, "s6-applyuidgid": {optionsWithValue: "-u -g -G"}, "s6-env": {},
	"s6-envdir": {operands: 1, readsVariables: true}, "s6-softlimit": {optionsWithValue: "-m -d -s -l -a -o -p -f -c"},
	"s6-notifyoncheck": {optionsWithValue: "-3 -s -T -t -w -n -c"}, "with-contenv": {readsVariables: true},
	"fdmove": {operands: 2}, "redirfd": {operands: 2},
}

var (
	shells      = []string{"sh", "bash", "ash", "dash", "ksh", "zsh", "su"}
	etcdProgram = regexp.MustCompile(`^etcd(-v?\d[\w.-]*)?(\.exe)?$`)
	// etcdVariable matches a command that is an undetermined variable with the usual name of etcd's path.
	etcdVariable = regexp.MustCompile(`^<\$(?i:etcd(_?(bin|binary|cmd|exe|exec|path))?(_path)?)>$`)
	inlineFlag   = regexp.MustCompile(`^-[a-z]*c[a-z]*$`)
)

func getProgramName(word string) string { return path.Base(strings.ReplaceAll(word, `\`, "/")) }

func isEtcdProgram(word string) bool {
	formatted, _ := formatPlaceholders(word)
	return etcdProgram.MatchString(getProgramName(word)) || etcdVariable.MatchString(formatted)
}

func isWrapperOrShell(word string) bool {
	_, wraps := wrappers[getProgramName(word)]
	return wraps || slices.Contains(shells, getProgramName(word))
}

// readCommand looks for etcd in argv, through any wrappers and shells.
func (r *fileParser) readCommand(p processContext, argv []string) {
	if len(argv) == 0 {
		return
	}
	name, args := getProgramName(argv[0]), argv[1:]
	w, wraps := wrappers[name]
	script, isInInput := r.findFile(p, argv[0])
	switch {
	case isEtcdProgram(argv[0]):
		if isServerCommand(args) {
			r.addServer(p, args)
		}
	case isInInput:
		r.readScript(script, p, argv)
	case slices.ContainsFunc(args, etcdArgFlag.MatchString) && name != "echo":
		r.readK3sCommand(args, p.line)
	case slices.Contains(shells, name):
		r.readShellCommand(p, args)
	case slices.Contains(containerEngines, name):
		r.readEngineCommand(p, args)
	case name == "start-stop-daemon":
		program := slices.IndexFunc(args, func(arg string) bool { return slices.Contains([]string{"--exec", "-x", "--startas", "-a"}, arg) })
		if end := slices.Index(args, "--"); program >= 0 && end > program {
			r.runNested(func() { r.readCommand(p, slices.Concat(args[program+1:program+2], args[end+1:])) })
		}
	case name == "command" && len(args) > 0 && strings.EqualFold(args[0], "-v"):
	case wraps:
		p.env = r.cloneEnvironment(p.env)
		args = w.unwrapCommand(name, args, &p)
		r.runNested(func() { r.readCommand(p, args) })
	}
}

// readShellCommand reads the script that a shell gets with -c, or from a file that the input defines.
func (r *fileParser) readShellCommand(p processContext, args []string) {
	if i := slices.IndexFunc(args, inlineFlag.MatchString); i >= 0 {
		if args = slices.DeleteFunc(slices.Clone(args[i+1:]), func(a string) bool { return a == "--" }); len(args) > 0 {
			r.readScript(source{args[0], p.line}, p, args[1:])
		}
	} else if i := slices.IndexFunc(args, func(a string) bool { return !strings.HasPrefix(a, "-") }); i >= 0 {
		if script, isInInput := r.findFile(p, args[i]); isInInput {
			r.readScript(script, p, args[i:])
		}
	}
}

// isServerCommand reports whether etcd runs as a server with these arguments.
func isServerCommand(args []string) bool {
	return len(args) == 0 || !slices.Contains([]string{"grpc-proxy", "gateway", "version", "help", "h"}, strings.TrimLeft(args[0], "-"))
}

// unwrapCommand returns the command that the wrapper runs, and applies the wrapper's changes to the environment.
func (w commandWrapper) unwrapCommand(name string, args []string, p *processContext) []string {
	if w.readsVariables || name == "chpst" && slices.Contains(args, "-e") {
		p.addUnseenSource("variables from " + name)
	}
	if name == "sudo" && !slices.ContainsFunc(args, func(arg string) bool { return arg == "-E" || strings.HasPrefix(arg, "--preserve-env") }) {
		clear(p.env)
	}
	for operands := w.operands; len(args) > 0; args = args[1:] {
		variableName, value, assigns := strings.Cut(args[0], "=")
		switch {
		case len(args) > 1 && slices.Contains(strings.Fields(w.optionsWithValue), args[0]):
			if name == "env" && (args[0] == "-u" || args[0] == "--unset") {
				delete(p.env, args[1])
			}
			args = args[1:]
		case name == "env" && variableName == "--unset":
			delete(p.env, value)
		case name == "env" && slices.Contains([]string{"-", "-i", "--ignore-environment"}, args[0]):
			clear(p.env)
		case strings.HasPrefix(args[0], "-"):
		case strings.HasPrefix(args[0], placeholderStart) && len(args) > 1 && operands == 0 && !isEtcdProgram(args[0]):
			p.addUnseenSource("what " + name + " takes from " + args[0])
		case assigns:
			p.setVariable(variableName, value, p.line)
		case operands > 0:
			operands--
		default:
			return args
		}
	}
	return nil
}
