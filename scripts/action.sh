#!/usr/bin/env bash
# The steps of the actions in .github/actions and of gate.yml. The last lines list them.
# Inputs arrive as INPUT_* variables, so that no input is ever read as shell code.
set -euo pipefail

source_root=$(cd "$(dirname "$0")/.." && pwd)
state_directory=$RUNNER_TEMP/etcdconform-action
export ETCDCONFORM_CACHE=${ETCDCONFORM_CACHE:-$state_directory/cache}
[ -z "${INPUT_MIRROR:-}" ] || export ETCDCONFORM_MIRROR=$INPUT_MIRROR

exit_with_error() {
  echo "etcdconform: $1" >&2
  exit 2
}

# append_entry FILE NAME VALUE appends to GITHUB_OUTPUT or GITHUB_ENV, where a second line would be a second entry.
append_entry() {
  [[ $3 != *[$'\r\n']* ]] || exit_with_error "the value of $2 has more than one line"
  printf '%s=%s\n' "$2" "$3" >>"$1"
}

compute_sha256() { if command -v sha256sum >/dev/null; then sha256sum; else shasum -a 256; fi | cut -c1-64; }

hash_stdin() { compute_sha256 | cut -c1-16; }

# Sets repository and tag if this source is a release, and sets version.
identify_source() {
  local reference=${ETCDCONFORM_ACTION_SOURCE:-} release='(v[0-9]+\.[0-9]+\.[0-9]+[0-9A-Za-z.-]*)'
  repository='' tag=''
  # The runner unpacks an action in _actions/OWNER/NAME/REF. The context github.action_ref can name an enclosing action.
  if [[ $source_root =~ /_actions/([^/]+/[^/]+)/$release$ ]]; then
    repository=${BASH_REMATCH[1]} tag=${BASH_REMATCH[2]}
  elif [[ $reference =~ ^([^/@]+/[^/@]+)[^@]*@(refs/tags/)?$release$ ]]; then
    repository=${BASH_REMATCH[1]} tag=${BASH_REMATCH[3]}
  fi
  # An unpacked action has no Git history. merge compares the shards' versions, so each source needs its own.
  source_hash=$(cd "$source_root" && find go.mod go.sum fixtures framework internal runner suites -type f |
    LC_ALL=C sort | tr '\n' '\0' | xargs -0 cat | hash_stdin)
  version=${tag:-source-$source_hash}
  cache_prefix=etcdconform-$RUNNER_OS-$RUNNER_ARCH-$version-$source_hash-
}

# Outputs what actions/cache needs to restore the program and the etcd releases.
locate_cache() {
  identify_source
  # A subject that is a local file is left out: it is different in each run.
  printf 'path<<END\n%s\n%s\n%s\nEND\n' "$state_directory"/{program,'cache/download-*','cache/module-*'} >>"$GITHUB_OUTPUT"
  append_entry "$GITHUB_OUTPUT" prefix "$cache_prefix"
  append_entry "$GITHUB_OUTPUT" key "$cache_prefix$(hash_stdin <<<"${INPUT_CACHE_KEY:-}")-"
  append_entry "$GITHUB_OUTPUT" contents "$(hash_cache_contents)"
  # A second use in one job must not restore over a program that is running.
  [ -d "$state_directory" ] || append_entry "$GITHUB_OUTPUT" restore true
}

hash_cache_contents() (
  shopt -s nullglob
  echo "$state_directory"/{program/*,cache/{download,module}-*}/ | hash_stdin
)

# Outputs the key to save the cache under, if this step added to it. A saved cache cannot be changed, so the key
# includes the contents: otherwise a run that ended early would leave an incomplete cache for good.
compute_save_key() {
  local contents
  contents=$(hash_cache_contents)
  if [ "$contents" != "$INPUT_INITIAL_CONTENTS" ] && [[ $INPUT_RESTORED_KEY != *-$contents ]]; then
    append_entry "$GITHUB_OUTPUT" key "$INPUT_KEY$contents"
  fi
}

# download_program DIRECTORY puts the program of the release there. It fails if the release has no archive for this
# runner, and exits if the archive is not the one in SHA256SUMS.
download_program() {
  local platform name archive file expected
  platform=$(tr '[:upper:]' '[:lower:]' <<<"${RUNNER_OS/macOS/darwin}-${RUNNER_ARCH/X64/amd64}")
  name=etcdconform-$tag-$platform
  archive=$name.tar.gz
  [ "$RUNNER_OS" != Windows ] || archive=$name.zip
  for file in SHA256SUMS "$archive"; do
    curl --fail --silent --show-error --location --retry 3 --connect-timeout 20 --max-time 600 --output "$1/$file" \
      "$GITHUB_SERVER_URL/$repository/releases/download/$tag/$file" || return 1
  done
  expected=$(awk -v name="$archive" '$2 == name || $2 == "*" name { print $1 }' "$1/SHA256SUMS")
  [ "$(compute_sha256 <"$1/$archive")" = "$expected" ] || exit_with_error "$archive does not match the release's SHA256SUMS"
  (cd "$1" && if [ "$RUNNER_OS" = Windows ]; then unzip -q "$archive"; else tar -xzf "$archive"; fi &&
    mv "$name"/etcdconform* . && rm -r "$name" "$archive" SHA256SUMS) || exit_with_error "cannot unpack $archive"
}

build_program() {
  command -v go >/dev/null || exit_with_error "go is not on PATH: run actions/setup-go first, or give the input 'program'"
  # Go fetches the toolchain that go.mod asks for, which leaves the job's own Go as it is.
  (cd "$source_root" && CGO_ENABLED=0 GOTOOLCHAIN=auto GOWORK=off GOOS='' GOARCH='' go build -trimpath -buildvcs=false \
    -ldflags "-s -w -X github.com/etcdconform/etcdconform/runner/internal/cli.releaseVersion=$version" -o "$1/" ./runner/cmd/etcdconform)
}

# Sets program, after downloading or building it if necessary.
find_program() {
  local staging
  program=${INPUT_PROGRAM:-}
  [ -z "$program" ] || return 0
  identify_source
  program=$state_directory/program/$version/etcdconform
  [ ! -x "$program" ] || return 0
  staging=$(mktemp -d "$RUNNER_TEMP/etcdconform-program.XXXXXX")
  if [ -z "$tag" ]; then
    build_program "$staging"
  elif ! download_program "$staging"; then
    echo "etcdconform: cannot download the release $tag, so building it" >&2
    rm -f "$staging"/*
    build_program "$staging"
  fi
  mkdir -p "$state_directory/program"
  mv "$staging" "$(dirname "$program")"
}

get_input() {
  local variable
  variable=INPUT_$(tr 'a-z-' 'A-Z_' <<<"$1")
  printf '%s' "${!variable:-}"
}

# Adds --NAME=VALUE to args for each named input that is not empty.
add_flags() {
  local name value
  for name; do
    value=$(get_input "$name")
    [ -z "$value" ] || args+=("--$name=$value")
  done
}

# Exits if a named input is empty. GitHub passes an expression that has no value as an empty string, even if the
# input is required or has a default, and the program would then apply a default of its own.
require_inputs() {
  local name
  for name; do
    [ -n "$(get_input "$name")" ] || exit_with_error "the input '$name' is required and must not be empty"
  done
}

hash_report() { [ ! -f "$INPUT_OUT/report.json" ] || hash_stdin <"$INPUT_OUT/report.json"; }

run_gate() {
  local args=(run) line endpoints=
  require_inputs profile strict out
  # These precede 'args' because the last occurrence of a flag takes precedence, and some inputs have defaults.
  add_flags etcd from to profile suite config waivers strict shard seed out
  while read -r line; do
    line=${line%$'\r'}
    [[ $line != --out && $line != --out=* ]] || exit_with_error "give the report's directory as the input 'out', and not in 'args'"
    [ -z "$line" ] || args+=("$line")
    [[ $line != --endpoints && $line != --endpoints=?* ]] || endpoints=true
  done <<<"${INPUT_ARGS:-}"
  [ -n "$endpoints" ] || require_inputs etcd
  append_entry "$GITHUB_OUTPUT" previous "$(hash_report)"
  find_program
  # So that a rerun command begins "etcdconform", and not with a path on this runner.
  exec -a etcdconform "$program" "${args[@]}"
}

# Sets the output "report" only if this run wrote one. A run that cannot write a report leaves the previous one.
collect_report() {
  if [ -n "$INPUT_VERDICT" ] && [ "$(hash_report)" != "$INPUT_PREVIOUS" ]; then
    append_entry "$GITHUB_OUTPUT" report "$INPUT_OUT"
  fi
}

# Fails if running the shard again could change the merged verdict. The shard's own verdict does not tell: a shard whose
# specs are all skipped is incomplete.
check_shard() {
  [ -n "$INPUT_REPORT" ] || exit_with_error "the shard left no report"
  ! grep -Eq '^ *"(failed|error)": [1-9]' "$INPUT_REPORT/report.json" || exit 1
}

start_cluster() {
  local args=(up) state pid
  require_inputs etcd members plaintext export tools
  [[ ${INPUT_EXPORT:-}$INPUT_TOOLS =~ ^(true|false){2}$ ]] || exit_with_error "the inputs 'export' and 'tools' must be true or false"
  add_flags etcd members config plaintext client-port
  find_program
  state=$(mktemp -d "$RUNNER_TEMP/etcdconform-cluster.XXXXXX")
  # The runner ends what is left of a job's processes when the job ends.
  nohup "$program" "${args[@]}" </dev/null >"$state/exports" 2>"$state/log" &
  pid=$!
  until [ -s "$state/exports" ]; do
    if ! kill -0 "$pid" 2>/dev/null; then
      cat "$state/log" >&2
      exit_with_error "the cluster did not start"
    fi
    sleep 0.1
  done
  cat "$state/log"
  append_entry "$GITHUB_OUTPUT" pid "$pid"
  append_entry "$GITHUB_OUTPUT" log "$state/log"
  publish_variables "$state/exports"
  add_programs_to_path "$state/bin"
}

publish_variables() {
  local variable value
  for variable in ETCDCTL_{ENDPOINTS,CACERT,CERT,KEY} ETCDCONFORM_CONTROL; do
    # shellcheck source=/dev/null
    value=$(unset "$variable" && . "$1" && printf '%s' "${!variable:-}")
    append_entry "$GITHUB_OUTPUT" "$(tr '[:upper:]' '[:lower:]' <<<"${variable#*_}")" "$value"
    # etcdctl refuses a flag whose variable exists, even if it is empty. So an empty value is exported only to override
    # that of an earlier cluster.
    if [[ -n $value${!variable:-} && ($INPUT_EXPORT == true || $variable != ETCDCTL_*) ]]; then
      append_entry "$GITHUB_ENV" "$variable" "$value"
    fi
  done
}

# add_programs_to_path DIRECTORY gives later steps `etcdconform fault` and, if requested, etcd's tools.
add_programs_to_path() {
  local tool path
  mkdir "$1"
  path=$(command -v "$program")
  ln -s "$(cd "$(dirname "$path")" && pwd)/$(basename "$path")" "$1/etcdconform"
  if [ "$INPUT_TOOLS" = true ]; then
    for tool in etcdctl etcdutl; do
      path=$("$program" fetch --tool "$tool" -- "$INPUT_ETCD")
      ln -s "$path" "$1/$tool"
    done
  fi
  echo "$1" >>"$GITHUB_PATH"
}

merge_reports() {
  local args=(merge) report
  # download-artifact gives each artifact a directory, unless there is only one.
  for report in "$INPUT_SHARDS"/report.json "$INPUT_SHARDS"/*/report.json; do
    [ ! -f "$report" ] || args+=("$report")
  done
  [ ${#args[@]} -gt 1 ] || exit_with_error "no shard left a report: see the logs of the shards"
  find_program
  if [ "$INPUT_SHARD_RESULT" != success ] &&
    GITHUB_ACTIONS='' GITHUB_OUTPUT='' GITHUB_STEP_SUMMARY='' "$program" "${args[@]}" --out "$RUNNER_TEMP/etcdconform-trial" >/dev/null 2>&1; then
    exit_with_error "the job of a shard failed although all reports pass, so its report may be from an earlier attempt"
  fi
  add_flags out
  exec "$program" "${args[@]}"
}

case ${1:-} in
  locate) locate_cache ;;
  save-key) compute_save_key ;;
  gate) run_gate ;;
  collect) collect_report ;;
  check-shard) check_shard ;;
  cluster) start_cluster ;;
  merge) merge_reports ;;
  *) exit_with_error "usage: action.sh locate|save-key|gate|collect|check-shard|cluster|merge" ;;
esac
