#!/usr/bin/env bash
# Tests the majors other than $PG_CONFIG's, after scripts/test.sh. Each is compiled while the one before it is tested.
# Those in $@, or "all", get every test, though only "all" stages every incident.
# The others get a quick build, and the tests of counts, attribution and locks.
set -euo pipefail
. scripts/common.sh
. scripts/steps.sh

command -v micromamba >/dev/null || die "the other majors come from conda-forge, which takes micromamba"
others=$(scripts/servers.sh | tail -n +2)
export PG_CONFIG

in_full=()
for PG_CONFIG in $others; do
    major=$(major_of "$PG_CONFIG")
    if [[ " $* " =~ \ (all|$major)\  ]]; then
        in_full+=("$PG_CONFIG")
    else
        step "$major: quick build" nice -n 19 scripts/build.sh quick
        beside "$major: counts, attribution and locks" scripts/test-server.sh core
    fi
done
for PG_CONFIG in "${in_full[@]}"; do
    major=$(major_of "$PG_CONFIG")
    step "$major: build" nice -n 19 scripts/build.sh
    # One major's whole set of tests is enough to keep the cores busy.
    [ "$PG_CONFIG" = "${in_full[0]}" ] || await
    beside "$major: all but the findings" scripts/test-server.sh shared
done
await
for PG_CONFIG in "${in_full[@]}"; do
    if [ "$1" = all ]; then
        scripts/test-server.sh findings --include-ignored
    else
        # The others differ little between majors, and each takes several seconds of a quiet machine.
        scripts/test-server.sh findings --include-ignored changing_roots reads_too_much spills generic_plan savepoints backfill long_query notifies
    fi
done
