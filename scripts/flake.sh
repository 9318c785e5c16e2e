#!/usr/bin/env bash
# Runs the default profile repeatedly over the pinned minors, with random seeds.
# Three runs in ten, one on each minor, run beside two busy loops. A spec in the state failed or error fails the script.
set -uo pipefail

program=${PROGRAM:-bin/etcdconform}
runs=${1:-10}
minors=(3.5 3.6 3.7)
loops=()

stop_busy_loops() {
  [ ${#loops[@]} -eq 0 ] || kill "${loops[@]}"
  loops=()
}
trap stop_busy_loops EXIT
trap 'exit 130' INT TERM

mkdir -p etcdconform-flake
failed=0
for ((run = 1; run <= runs; run++)); do
  minor=${minors[(run - 1) % 3]}
  load=quiet
  case $((run % 10)) in 2 | 6 | 7)
    load=busy
    for _ in 1 2; do
      while kill -0 $$ 2>/dev/null; do :; done &
      loops+=($!)
    done
    ;;
  esac
  out=etcdconform-flake/$run
  start=$SECONDS
  verdict=pass
  "$program" run --etcd "$minor" --out "$out" >"$out.log" 2>&1 || {
    verdict="NO PASS, see $out.log"
    failed=$((failed + 1))
  }
  stop_busy_loops
  printf 'run %2d  etcd %s  %-5s  %3d s  %s\n' "$run" "$minor" "$load" $((SECONDS - start)) "$verdict"
done
echo "flake: $((runs - failed)) passed, $failed failed"
[ "$failed" -eq 0 ]
