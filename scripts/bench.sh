#!/usr/bin/env bash
set -euo pipefail
. scripts/common.sh

command -v valgrind >/dev/null || need_packages valgrind
[ -e "$("$PG_CONFIG" --pkglibdir)/pg_wait_sampling.so" ] ||
    need_packages "postgresql-$(major_of "$PG_CONFIG")-pg-wait-sampling"
ulimit -n "$(ulimit -Hn)"
WAITACCUM_MODULES=benches/fastclock.c scripts/with-server.sh cargo run --quiet --locked --release --package waitaccum-bench -- "$@"
