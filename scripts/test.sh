#!/usr/bin/env bash
# Runs the crates' own tests, the model checker, and the tests on $PG_CONFIG's server.
# Any arguments go to the tests of findings, where --include-ignored stages every incident.
set -euo pipefail
. scripts/common.sh
. scripts/steps.sh

tools() {
    command -v gdb >/dev/null || need_packages gdb
    scripts/web.sh
}

beside "gdb, Chromium and npm's packages" tools
step "build" scripts/build.sh
await
beside "loom" with_loom test --test loom
step "crates" cargo test --locked --workspace --exclude pg_waitaccum --exclude waitaccum-tests --exclude waitaccum-bench
step "build of the tests on servers" cargo test --locked --package waitaccum-tests --no-run
await
scripts/test-server.sh shared
scripts/test-server.sh findings "$@"
