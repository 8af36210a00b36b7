#!/bin/sh
# Cargo runs rustc through this for the project's own crates, and not for their dependencies.
coverage=-Cllvm-args=-sanitizer-coverage
exec "$@" --cfg fuzzing -Cstrip=none -Cdebug-assertions -Coverflow-checks -Cpasses=sancov-module $coverage-level=3 \
    $coverage-inline-8bit-counters $coverage-pc-table $coverage-trace-compares
