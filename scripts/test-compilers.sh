#!/usr/bin/env bash
# Builds PostgreSQL 15 in seven ways, or in those named. On each it runs the analysis, and compares counts with the witness.
set -euo pipefail
. scripts/common.sh

[ $# -gt 0 ] || set -- gcc-O2 gcc-O3-lto gcc-O0-assert clang-O2 ubuntu red-hat alpine
for recipe in "$@"; do (
    PG_CONFIG=$(scripts/compile-server.sh "$recipe")
    export PG_CONFIG
    # One build serves every server of a major, unless its C library differs.
    [ -e "$TARGET/pg15/pg_waitaccum.so" ] || scripts/build.sh
    if [ "$recipe" = alpine ]; then
        export WAITACCUM_CC=$PWD/scripts/musl-cc.sh
        export WAITACCUM_LIBRARY=$TARGET/cross/x86_64-unknown-linux-musl/release/libpg_waitaccum.so
        PGRX_PG_CONFIG_PATH=$PG_CONFIG BINDGEN_EXTRA_CLANG_ARGS='-isystem /usr/include/x86_64-linux-musl' \
            scripts/cross-cargo.sh x86_64-unknown-linux-musl build --package pg_waitaccum
    fi
    "$TARGET/pg15/pg_waitaccum_check" "$("$PG_CONFIG" --bindir)/postgres"
    server_tests server -- every_event_has_the_witnesses_count writes_and_syncs times:: the_attached_server a_preloaded_library blocking::
    [ "$recipe" != gcc-O0-assert ] || server_tests server -- lock_
) done
