#!/usr/bin/env bash
# Tests the majors other than $PG_CONFIG's, after scripts/test.sh. Each is compiled while the one before it is tested.
# Those in $@, or "all", get every test. The others get those of counts, attribution and locks.
set -euo pipefail
. scripts/common.sh
. scripts/steps.sh

command -v micromamba >/dev/null || die "the other majors come from conda-forge, which takes micromamba"
list=$(scripts/servers.sh)
mapfile -s 1 -t servers <<<"$list"
build() { PG_CONFIG=$1 beside "$(major_of "$1"): build" nice -n 19 scripts/build.sh; }

in_full=()
build "${servers[0]}"
for index in "${!servers[@]}"; do
    server=${servers[index]}
    await
    [ -z "${servers[index + 1]:-}" ] || build "${servers[index + 1]}"
    if [[ " $* " =~ \ (all|$(major_of "$server"))\  ]]; then
        in_full+=("$server")
        PG_CONFIG=$server scripts/test-server.sh shared
    else
        PG_CONFIG=$server scripts/test-server.sh core
    fi
done
for server in "${in_full[@]}"; do
    PG_CONFIG=$server scripts/test-server.sh findings
done
