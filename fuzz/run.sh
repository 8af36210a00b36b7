#!/bin/sh
# Builds the fuzz targets and runs each for some seconds: fuzz/run.sh SECONDS [TARGET...]
set -eu
cd "$(dirname "$0")"
seconds=${1:?usage: fuzz/run.sh SECONDS [TARGET...]}
shift
[ $# -gt 0 ] || set -- $(basename -s .rs src/bin/*.rs)

# Naming the target keeps the instrumentation out of build scripts. The dev profile has overflow
# checks and debug assertions, and at opt-level 1 is fast enough to find something.
host=$(rustc --print host-tuple)
coverage=-Cllvm-args=-sanitizer-coverage
RUSTFLAGS="-Cpasses=sancov-module $coverage-level=3 $coverage-inline-8bit-counters $coverage-pc-table $coverage-trace-compares" \
    cargo build --features libfuzzer --target "$host" --target-dir target \
    --config profile.dev.opt-level=1 $(printf -- '--bin %s ' "$@")

for name; do
    mkdir -p "target/corpus/$name"
    case $name in
        logs) seeds=../tests/fixtures/logs ;;
        module) seeds=../tests/fixtures/doctor ;;
        *) seeds=seeds/$name ;;
    esac
    "target/$host/debug/$name" -max_total_time="$seconds" -max_len=8192 -timeout=10 \
        -artifact_prefix="target/$name-" -print_final_stats=1 "target/corpus/$name" "$seeds"
done
