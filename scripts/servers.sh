#!/usr/bin/env bash
# Prints the pg_config of each server to test: $PG_CONFIG's, conda-forge's for the other majors, and Debian's 19.
set -euo pipefail
. scripts/common.sh

command -v "$PG_CONFIG"
if command -v micromamba >/dev/null; then
    for major in "${CONDA_MAJORS[@]}"; do
        [ "$major" = "$(major_of "$PG_CONFIG")" ] || conda_server "$major"
    done
    [ "$(major_of "$PG_CONFIG")" = 19 ] || ! command -v apt-get >/dev/null || experimental_server 19
else
    say "micromamba is not installed, so only $("$PG_CONFIG" --version) is covered"
fi
