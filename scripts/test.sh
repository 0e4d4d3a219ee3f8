#!/usr/bin/env bash
# Runs the crates' own tests, the model checker, and the tests against real servers.
set -euo pipefail
. scripts/common.sh

scripts/build.sh
command -v gdb >/dev/null || need_packages gdb
scripts/web.sh

say "crates"
cargo test --locked --release --workspace --exclude pg_waitaccum --exclude waitaccum-tests --exclude waitaccum-bench
say "loom"
with_loom test --test loom

servers=$(scripts/servers.sh)
for server in $servers; do
    say "$("$server" --version)"
    PG_CONFIG=$server scripts/build.sh
    PG_CONFIG=$server server_tests server
done

say "the report's findings, and its page"
for server in "$PG_CONFIG" "${servers##*$'\n'}"; do
    PG_CONFIG=$server server_tests findings
    [ "$servers" != "$server" ] || break
done
server_tests browser

say "upgrades"
scripts/released.sh "${!RELEASES[@]}"
server_tests upgrade

if [[ $("$PG_CONFIG" --bindir) = /usr/lib/postgresql/* ]]; then
    say "JIT, and Debian's packages"
    need_packages "postgresql-$(major_of "$PG_CONFIG")-pg-wait-sampling" prometheus prometheus-postgres-exporter curl
    server_tests debian
else
    say "not run: the tests with JIT and with Debian's packages, which need Debian's server"
fi

if command -v micromamba >/dev/null && command -v apt-get >/dev/null; then
    say "PostgreSQL's own suites"
    scripts/test-suites.sh
else
    say "not run: PostgreSQL's own suites, which need micromamba and Debian's source package"
fi
