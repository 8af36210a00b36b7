#!/bin/sh
# Builds the fuzz targets and runs each in turn, for some seconds or for a number of inputs.
set -eu
cd "$(dirname "$0")"
usage='usage: fuzz/run.sh SECONDS [TARGET...], or fuzz/run.sh --inputs COUNT [TARGET...]'
if [ "${1:?$usage}" = --inputs ]; then
    limit=-runs=${2:?$usage}
    shift 2
else
    limit=-max_total_time=$1
    shift
fi
[ $# -gt 0 ] || set -- $(basename -s .rs src/bin/*.rs)

# With the agent's package selected too, its dependencies are those of a release build, and are reused.
built=${CARGO_TARGET_DIR:-../target}
RUSTC_WORKSPACE_WRAPPER=$PWD/instrument.sh cargo build --locked --release --target-dir "$built" \
    --package rdmatrace --package rdmatrace-fuzz --features rdmatrace-fuzz/libfuzzer \
    $(printf -- '--bin %s ' "$@")

for name; do
    mkdir -p "target/corpus/$name"
    seeds=seeds/$name
    longest=2048
    case $name in
        bpf | config | host | mounts | tree | values) longest=512 ;;
        kmsg | logs)
            # libFuzzer would read only the start of each fixture.
            seeds=target/seeds/logs longest=512
            mkdir -p $seeds
            cat ../tests/fixtures/logs/*/input.log | split -a 4 -C $longest - $seeds/
            ;;
        module) seeds=../tests/fixtures/doctor longest=8192 ;;
        sample) longest=8192 ;;
    esac
    # The entropic schedule's bookkeeping would take a third of the time. `tree` leaves a temporary folder.
    TMPDIR=$PWD/target "$built/release/$name" "$limit" -max_len=$longest -entropic=0 -timeout=10 \
        -artifact_prefix="target/$name-" -print_final_stats=1 "target/corpus/$name" "$seeds"
done
