package configfile

import (
	"cmp"
	"encoding/base64"
	"path"
	"regexp"
	"slices"
	"strings"
)

var (
	podReference = regexp.MustCompile(`\$\$|\$\([A-Za-z_][\w.-]*\)`)
	podSpecPaths = [][]string{{"spec"}, {"spec", "template", "spec"}, {"spec", "jobTemplate", "spec", "template", "spec"}}
	// checkedFields are the fields of a Pod and of its container from which etcd's settings are read.
	checkedFields = []string{"containers", "name", "command", "args", "env", "envFrom"}
)

// flattenObjects flattens Kubernetes lists and JSON arrays.
func flattenObjects(documents []yamlNode) []yamlNode {
	var objects []yamlNode
	for _, document := range documents {
		objects = append(objects, document)
		objects = append(objects, flattenObjects(slices.Concat(document.items(), document.lookupPath("items").items()))...)
	}
	return objects
}

// dataObjects holds the entries of the ConfigMaps and Secrets in the file itself, by "Kind/name".
type dataObjects map[string]map[string]source

func collectDataObjects(objects []yamlNode) dataObjects {
	collected := dataObjects{}
	for _, object := range objects {
		kind := object.lookupPath("kind").text()
		if kind != "ConfigMap" && kind != "Secret" {
			continue
		}
		entries := map[string]source{}
		for _, entry := range object.lookupPath("data").pairs() {
			content := entry.value.toSource()
			if kind == "Secret" {
				decoded, _ := base64.StdEncoding.DecodeString(content.text) // The API server refuses a Secret that does not decode.
				content.text = string(decoded)
			}
			entries[entry.key] = content
		}
		for _, entry := range object.lookupPath("stringData").pairs() {
			entries[entry.key] = entry.value.toSource()
		}
		collected[kind+"/"+object.lookupPath("metadata", "name").text()] = entries
	}
	return collected
}

func (r *fileParser) readWorkloads(objects []yamlNode) {
	data := collectDataObjects(objects)
	for _, object := range objects {
		for _, specPath := range podSpecPaths {
			pod := object.lookupPath(specPath...)
			// An init container is a server only as a sidecar; otherwise it has ended before the Pod serves.
			sidecars := slices.DeleteFunc(pod.lookupPath("initContainers").items(), func(c yamlNode) bool {
				return c.lookupPath("restartPolicy").text() != "Always"
			})
			containers := append(pod.lookupPath("containers").items(), sidecars...)
			if !r.checkLimit(len(containers) <= maxServers, "a Pod has more containers than the limit of %d", maxServers) {
				return
			}
			for _, c := range containers {
				r.readPodContainer(pod, c, data)
			}
		}
	}
}

// readVariableConfigMaps reads the ConfigMaps whose keys are etcd's variables, for a file without a workload.
func (r *fileParser) readVariableConfigMaps(objects []yamlNode) {
	for _, object := range objects {
		entries := object.lookupPath("data").pairs()
		if object.lookupPath("kind").text() == "ConfigMap" && slices.ContainsFunc(entries, func(e yamlEntry) bool { return isSettingVariable(e.key) }) {
			p := processContext{kind: "ConfigMap", line: object.Line}
			for _, entry := range entries {
				p.setVariable(entry.key, entry.value.text(), entry.line)
			}
			r.addServerFromVariables(p)
		}
	}
}

func (r *fileParser) readPodContainer(pod, spec yamlNode, data dataObjects) {
	c := container{kind: "Pod", name: spec.lookupPath("name").text(), image: spec.lookupPath("image").text(), line: spec.Line}
	c.mountedFiles = r.collectMountedFiles(pod, spec, data)
	for _, field := range slices.Concat(spec.pairs(), pod.pairs()) {
		if r.countExpansion(field.key) != "" && len(c.notChecked) < maxSettings && !slices.Contains(checkedFields, field.key) && !slices.Contains(c.notChecked, field.key) {
			c.notChecked = append(c.notChecked, field.key)
		}
	}
	for _, from := range spec.lookupPath("envFrom").items() {
		configMap, secret := from.lookupPath("configMapRef", "name").text(), from.lookupPath("secretRef", "name").text()
		entries, inFile := data["ConfigMap/"+configMap]
		if !inFile || configMap == "" {
			entries = nil
			c.addUnseenSource("variables from envFrom " + configMap + secret)
		}
		prefix := from.lookupPath("prefix").text()
		for name, entry := range entries {
			if r.err == nil {
				c.setVariable(r.countExpansion(prefix+name), entry.text, entry.line-1)
			}
		}
	}
	r.applyContainerEnv(spec.lookupPath("env"), data, &c.processContext)
	c.entrypoint, c.args = listTexts(spec.lookupPath("command").items()), listTexts(spec.lookupPath("args").items())
	for _, words := range [][]string{c.entrypoint, c.args} {
		for i, word := range words {
			words[i] = r.expandPodReferences(word, c.processContext, !strings.ContainsAny(word, " \t\n"))
		}
	}
	for _, word := range slices.Concat(spec.lookupPath("command").items(), spec.lookupPath("args").items()) {
		if strings.Contains(word.text(), "\n") {
			c.line = word.toSource().line
			break
		}
	}
	r.readContainer(c)
}

// applyContainerEnv sets the variables in the env field of a container.
func (r *fileParser) applyContainerEnv(env yamlNode, data dataObjects, p *processContext) {
	for _, item := range env.items() {
		value := r.expandPodReferences(item.lookupPath("value").text(), *p, true)
		if from := item.lookupPath("valueFrom"); from.isPresent() {
			value = data.resolveValueFrom(from)
		}
		p.setVariable(item.lookupPath("name").text(), value, item.Line)
	}
}

func (d dataObjects) resolveValueFrom(from yamlNode) string {
	key := from.lookupPath("configMapKeyRef")
	if entry, inFile := d["ConfigMap/"+key.lookupPath("name").text()][key.lookupPath("key").text()]; inFile {
		return entry.text
	}
	if field := from.lookupPath("fieldRef", "fieldPath").text(); field != "" {
		return newPlaceholder("valueFrom " + field)
	}
	return newPlaceholder("valueFrom")
}

// collectMountedFiles returns the entries of the file's ConfigMaps and Secrets that a container mounts, by path.
func (r *fileParser) collectMountedFiles(pod, spec yamlNode, data dataObjects) map[string]source {
	volumes := map[string]yamlNode{}
	for _, volume := range pod.lookupPath("volumes").items() {
		volumes[r.countExpansion(volume.lookupPath("name").text())] = volume
	}
	files := map[string]source{}
	for _, mount := range spec.lookupPath("volumeMounts").items() {
		volume := volumes[mount.lookupPath("name").text()]
		projections := append(volume.lookupPath("projected", "sources").items(), volume)
		mountPath, subPath := mount.lookupPath("mountPath").text(), mount.lookupPath("subPath").text()
		for _, projection := range projections {
			if r.err != nil {
				return nil
			}
			for name, content := range r.projectEntries(projection, data) {
				if relativePath, isBelow := strings.CutPrefix(name+"/", subPath+"/"); isBelow || subPath == "" {
					files[r.countExpansion(path.Join(mountPath, relativePath))] = content
				}
			}
		}
	}
	return files
}

// projectEntries returns the files of one volume source, by their paths in the volume.
func (r *fileParser) projectEntries(projection yamlNode, data dataObjects) map[string]source {
	reference := projection.lookupPath("configMap")
	key := "ConfigMap/" + reference.lookupPath("name").text()
	if secret := projection.lookupPath("secret"); secret.isPresent() {
		reference, key = secret, "Secret/"+cmp.Or(secret.lookupPath("secretName").text(), secret.lookupPath("name").text())
	}
	items := reference.lookupPath("items").items()
	if r.countExpansion(key); len(items) == 0 {
		return data[key]
	}
	files := map[string]source{}
	for _, item := range items {
		if content, found := data[key][item.lookupPath("key").text()]; found {
			files[item.lookupPath("path").text()] = content
		}
	}
	return files
}

// expandPodReferences expands $(NAME) as the kubelet does. In a script, an unknown name stays, as a command substitution.
func (r *fileParser) expandPodReferences(text string, p processContext, markUnknown bool) string {
	return podReference.ReplaceAllStringFunc(text, func(reference string) string {
		if reference == "$$" {
			return "$"
		}
		switch v, isSet := p.env[reference[2:len(reference)-1]]; {
		case isSet:
			return r.countExpansion(v.value)
		case markUnknown:
			return newPlaceholder(reference)
		}
		return reference
	})
}
