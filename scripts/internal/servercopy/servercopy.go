// Package servercopy builds modified copies of etcd's server module, outside the repository.
package servercopy

import (
	"context"
	"debug/buildinfo"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"golang.org/x/mod/modfile"

	"github.com/etcdconform/etcdconform/framework/binaries"
)

// ModulePath is the import path of the server module.
const ModulePath = "go.etcd.io/etcd/server/v3"

// excludedPattern matches the files that are not measured: tests, their support packages, and the v2 store and API.
var excludedPattern = regexp.MustCompile(`_test\.go$|(^|/)(mock|testing|testutil|v2(store|error|auth|http|v3|discovery|client))/|(^|/)testing\.go$|\.pb(\.gw)?\.go$`)

// Copy is a writable copy of the server module.
type Copy struct {
	// Directory is the root of the module.
	Directory string
	// Release is the unmodified build of the same version.
	Release binaries.Binary
}

// New copies the server module of version, such as "3.7", into directory, which must not exist.
func New(ctx context.Context, version, directory string) (Copy, error) {
	if runtime.GOOS != "linux" {
		return Copy{}, errors.New("instrumented builds of etcd need Linux")
	}
	resolver := binaries.FromEnvironment()
	resolver.Policy, resolver.Progress = binaries.PolicyModule, os.Stderr
	release, err := resolver.Resolve(ctx, version)
	if err != nil {
		return Copy{}, err
	}
	if release.Origin != binaries.OriginModule {
		return Copy{}, fmt.Errorf("%q is not a version such as 3.7 or 3.6.18", version)
	}
	c := Copy{Directory: directory, Release: release}
	source, err := RunGo(ctx, "/", "list", "-m", "-f", "{{.Dir}}", ModulePath+"@v"+release.Version.String())
	if err != nil {
		return c, err
	}
	if err := os.CopyFS(directory, os.DirFS(strings.TrimSpace(source))); err != nil {
		return c, err
	}
	return c, c.removeReplacements()
}

// removeReplacements makes the module use released siblings instead of the directories of etcd's repository.
func (c Copy) removeReplacements() error {
	goModPath := filepath.Join(c.Directory, "go.mod")
	content, err := os.ReadFile(goModPath)
	if err != nil {
		return err
	}
	goMod, err := modfile.Parse(goModPath, content, nil)
	if err != nil {
		return err
	}
	for _, replacement := range goMod.Replace {
		err = errors.Join(err, goMod.DropReplace(replacement.Old.Path, replacement.Old.Version))
	}
	goMod.Cleanup()
	return errors.Join(err, os.WriteFile(goModPath, modfile.Format(goMod.Syntax), 0o644))
}

// SourceFile is a parsed file of a Copy.
type SourceFile struct {
	// Path is relative to the module's root.
	Path    string
	Content []byte
	Syntax  *ast.File
	// Positions converts the positions in Syntax.
	Positions *token.File
}

// ParseFiles returns the measured files that are linked into the server, in a fixed order.
func (c Copy) ParseFiles(ctx context.Context) ([]SourceFile, error) {
	listing, err := RunGo(ctx, c.Directory, "list", "-mod=mod", "-deps", "-f",
		`{{if and .Module .Module.Main}}{{range .GoFiles}}{{$.ImportPath}}/{{.}} {{end}}{{end}}`, ".")
	if err != nil {
		return nil, err
	}
	var files []SourceFile
	fileSet := token.NewFileSet()
	for name := range strings.FieldsSeq(listing) {
		file := SourceFile{Path: path.Clean(strings.TrimPrefix(name, ModulePath+"/"))}
		if file.Content, err = fs.ReadFile(os.DirFS(c.Directory), file.Path); err != nil {
			return nil, err
		}
		if file.Syntax, err = parser.ParseFile(fileSet, file.Path, file.Content, parser.ParseComments|parser.SkipObjectResolution); err != nil {
			return nil, err
		}
		if !excludedPattern.MatchString(file.Path) && !ast.IsGenerated(file.Syntax) {
			file.Positions = fileSet.File(file.Syntax.Pos())
			files = append(files, file)
		}
	}
	return files, nil
}

// WriteFile writes a file at a path relative to the module's root.
func (c Copy) WriteFile(name string, content []byte) error {
	name = filepath.Join(c.Directory, name)
	return errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, content, 0o644))
}

// Build builds the server to output, with the build tags of Release and further flags.
func (c Copy) Build(ctx context.Context, output string, flags ...string) error {
	info, err := buildinfo.ReadFile(c.Release.Path)
	if err != nil {
		return err
	}
	for _, setting := range info.Settings {
		if setting.Key == "-tags" {
			flags = append(flags, "-tags="+setting.Value)
		}
	}
	_, err = RunGo(ctx, c.Directory, append([]string{"build", "-mod=mod", "-trimpath", "-buildvcs=false", "-o", output}, flags...)...)
	return err
}

// RunGo runs the go command in directory, and returns its standard output.
func RunGo(ctx context.Context, directory string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir, cmd.Env, cmd.Stderr = directory, append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off"), os.Stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w", args[0], err)
	}
	return string(output), nil
}
