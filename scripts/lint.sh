#!/usr/bin/env bash
set -euo pipefail
. scripts/common.sh

command -v shellcheck >/dev/null || need_packages shellcheck
shellcheck --external-sources .ci/run scripts/*.sh
need_packages flake8 rubocop
/usr/bin/flake8 --max-line-length 120 tests/debian/orms
rubocop --cache false --format quiet --enable-pending-cops tests/debian/orms
scripts/web.sh
npx eslint
npx tsc
cargo fmt --all --check
cargo test --locked --package waitaccum-tests --test imports
cargo clippy --locked --release --workspace --exclude pg_waitaccum --all-targets -- -D warnings
with_loom clippy --all-targets -- -D warnings
servers=$(scripts/servers.sh)
for server in $servers; do
    PG_CONFIG=$server scripts/build.sh clippy -- -D warnings
done
