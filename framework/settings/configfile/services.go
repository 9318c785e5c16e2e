package configfile

import (
	"cmp"
	"regexp"

	"go.yaml.in/yaml/v3"
)

const (
	composeService = "compose service"
	actionsService = "GitHub Actions service"
)

var actionsExpression = regexp.MustCompile(`(?s)\$\{\{.*?\}\}`)

// readServices reads the services of a compose file or of one workflow job. configs is Compose's section of that name.
func (r *fileParser) readServices(services, configs yamlNode, kind string) {
	for _, service := range services.pairs() {
		c := container{kind: kind, name: service.key, line: service.line}
		expand := func(text string) string {
			text = actionsExpression.ReplaceAllLiteralString(text, newPlaceholder("a workflow expression"))
			if kind == actionsService {
				return text
			}
			return r.expandVariables(text, &c.processContext, nil)
		}
		words := func(key string) []string {
			words := splitQuoted(expand(service.value.lookupPath(key).text()))
			for _, item := range service.value.lookupPath(key).items() {
				words = append(words, expand(item.text()))
			}
			return words
		}

		// A variable in the image's tag affects no setting.
		c.image = r.expandVariables(actionsExpression.ReplaceAllString(service.value.lookupPath("image").text(), "x"), &processContext{}, nil)
		for _, key := range []string{"env", "environment"} {
			for _, variable := range service.value.lookupPath(key).pairs() {
				if variable.value.hasKind(yaml.ScalarNode) {
					variable.key += "=" + expand(variable.value.text())
				}
				c.declareVariable(variable.key, nil, variable.line)
			}
			for _, item := range service.value.lookupPath(key).items() {
				c.declareVariable(expand(item.text()), nil, item.Line)
			}
		}
		for _, key := range []string{"env_file", "extends"} {
			if service.value.lookupPath(key).isPresent() {
				c.addUnseenSource("settings from " + key)
			}
		}
		c.mountedFiles = map[string]source{}
		for _, mount := range service.value.lookupPath("configs").items() {
			name := cmp.Or(mount.text(), mount.lookupPath("source").text())
			if content := configs.lookupPath(name, "content"); content.isPresent() {
				c.mountedFiles[cmp.Or(mount.lookupPath("target").text(), "/"+name)] = source{expand(r.countExpansion(content.text())), content.toSource().line}
			}
		}
		c.entrypoint, c.args = words("entrypoint"), words("command")
		c.applyDockerOptions(words("options"), nil)
		r.readContainer(c)
	}
}
