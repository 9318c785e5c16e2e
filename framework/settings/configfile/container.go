package configfile

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
)

var (
	containerEngines = []string{"docker", "podman", "nerdctl"}
	etcdImage        = regexp.MustCompile(`(^|/)(\w+-)*etcd\d*(-(server|development|amd64|arm64|ppc64le|s390x|rhel\d*))?([:@][^/]*)?$`)
	entryPoint       = regexp.MustCompile(`\.sh$|entrypoint|etcd-wrapper$`)
	// engineSwitch matches the options of `docker run` that take no value.
	engineSwitch = regexp.MustCompile(`^(?:-[ditPq]+|--(?:detach|interactive|tty|rm|init|privileged|read-only|replace|publish-all|quiet|` +
		`no-healthcheck|no-hosts|oom-kill-disable|sig-proxy|disable-content-trust))$`)
	listenFlag            = regexp.MustCompile(`^--?(?:listen|advertise)-client-urls`)
	dockerfileInstruction = regexp.MustCompile(`(?m)^[ \t]*([A-Za-z]+)[ \t]+((?:\\[ \t]*\n(?:[ \t]*(?:#.*)?\n)*|.)*)`)
	dockerfileLineBreak   = regexp.MustCompile(`\\[ \t]*\n(?:[ \t]*(?:#.*)?\n)*`)
)

// container is an image to run, with what overrides its entry point and its arguments.
type container struct {
	processContext
	name, image      string
	entrypoint, args []string
}

func (r *fileParser) readContainer(c container) {
	argv := slices.Concat(c.entrypoint, c.args)
	isEtcd := c.name == "etcd" || etcdImage.MatchString(c.image) || slices.ContainsFunc(c.args, listenFlag.MatchString)
	if isEtcd && len(c.entrypoint) == 0 && (len(argv) == 0 || strings.HasPrefix(argv[0], "-")) {
		c.indirect = true
		argv = slices.Insert(argv, 0, "etcd")
	}
	r.readCommand(c.processContext, argv)
	if isEtcd && len(argv) > 0 {
		script := argv[0]
		if isWrapperOrShell(script) {
			script = argv[len(argv)-1]
		}
		if entryPoint.MatchString(script) {
			c.addUnseenSource("the command line that the container's start script builds")
			r.indirectServers = append(r.indirectServers, r.buildServer(c.processContext, nil))
		}
	}
}

// readEngineCommand reads the arguments of docker or a compatible program.
func (r *fileParser) readEngineCommand(host processContext, args []string) {
	if len(args) > 0 && (args[0] == "container" || args[0] == "service") {
		args = args[1:]
	}
	if len(args) == 0 || args[0] != "run" && args[0] != "create" {
		return
	}
	c := container{kind: host.kind, line: host.line}
	if rest := c.applyDockerOptions(args[1:], host.env); len(rest) > 0 {
		c.image, c.args = rest[0], rest[1:]
		r.runNested(func() { r.readContainer(c) })
	}
}

// applyDockerOptions applies the options of `docker run`, and returns the remaining arguments.
func (c *container) applyDockerOptions(args []string, host map[string]variable) []string {
	for ; len(args) > 0 && strings.HasPrefix(args[0], "-"); args = args[1:] {
		option, value, hasValue := strings.Cut(args[0], "=")
		switch {
		case engineSwitch.MatchString(option):
		case len(option) > 2 && option[1] != '-':
			option, value = option[:2], args[0][2:]
		case !hasValue && len(args) > 1:
			args = args[1:]
			value = args[0]
		}
		switch option {
		case "-e", "--env":
			c.declareVariable(value, host, c.line)
		case "--env-file":
			c.addUnseenSource("variables from --env-file")
		case "--entrypoint":
			c.entrypoint = splitQuoted(value)
		}
	}
	return args
}

// declareVariable sets NAME=value, or takes a bare NAME from the host.
func (p *processContext) declareVariable(pair string, host map[string]variable, line int) {
	name, value, assigns := strings.Cut(pair, "=")
	if inherited, isSet := host[name]; !assigns && isSet {
		value = inherited.value
	} else if !assigns {
		value = newPlaceholder("the host's environment")
	}
	if variableName.MatchString(name) {
		p.setVariable(name, value, line)
	} else {
		p.addUnseenSource("a variable whose name cannot be read")
	}
}

// readDockerfile reads the last stage of a Dockerfile.
func (r *fileParser) readDockerfile(src source) {
	if !r.checkScriptSize(src) {
		return
	}
	var c container
	line, offset := src.line, 0
	for _, match := range dockerfileInstruction.FindAllStringSubmatchIndex(src.text, -1) {
		line, offset = line+strings.Count(src.text[offset:match[0]], "\n"), match[0]
		operand := strings.TrimSpace(dockerfileLineBreak.ReplaceAllString(src.text[match[4]:match[5]], ""))
		command := []string{}
		if json.Unmarshal([]byte(operand), &command) != nil {
			command = []string{"sh", "-c", operand}
		}
		switch words := splitQuoted(operand); strings.ToUpper(src.text[match[2]:match[3]]) {
		case "FROM":
			c = container{kind: "Dockerfile", line: line, indirect: true}
			if i := slices.IndexFunc(words, func(word string) bool { return !strings.HasPrefix(word, "--") }); i >= 0 {
				c.image = words[i]
			}
		case "ENV":
			if len(words) > 1 && !strings.Contains(words[0], "=") {
				words = []string{words[0] + "=" + strings.Join(words[1:], " ")}
			}
			for _, pair := range words {
				c.declareVariable(r.expandVariables(pair, &c.processContext, c.env), nil, line)
			}
		case "ENTRYPOINT":
			c.entrypoint, c.line = command, line
		case "CMD":
			c.args = command
		}
	}
	r.readContainer(c)
}
