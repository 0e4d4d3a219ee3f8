#!/usr/bin/env bash
# Tests Debian's arm64 server under qemu-user, with this machine's own clients.
# With the argument "patch", only lints and tests the rewriting of code, and with "build" only compiles for that.
# With "full", also runs PostgreSQL's own suites, and three more builds of the server.
set -euo pipefail
. scripts/common.sh

[ "$(uname -m)" = x86_64 ] || die "this emulates aarch64 on x86-64; on aarch64 itself, run make test"
need_packages qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross postgresql-15 postgresql-server-dev-15
bindir=/usr/lib/postgresql/15/bin
PG_CONFIG=$bindir/pg_config
QEMU_LD_PREFIX=$(scripts/sysroot.sh bookworm arm64 15)
export PG_CONFIG QEMU_LD_PREFIX WAITACCUM_CC=aarch64-linux-gnu-gcc

built=$TARGET/cross/aarch64-unknown-linux-gnu/release
install -D scripts/arm64-pg_config.sh "$TARGET/cross/pg_config" --compare
cross() {
    PGRX_PG_CONFIG_PATH=$TARGET/cross/pg_config CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=qemu-aarch64 \
        BINDGEN_EXTRA_CLANG_ARGS="-isystem /usr/aarch64-linux-gnu/include -idirafter $QEMU_LD_PREFIX/usr/include" \
        scripts/cross-cargo.sh aarch64-unknown-linux-gnu "$@"
}

cross clippy --package waitaccum-patch --package waitaccum-ledger --all-targets -- -D warnings
cross test --package waitaccum-patch --no-run
[ "${1:-}" != build ] || exit 0

say "aarch64: generated code, with scalable vectors and guarded branches, then with neither and 64 kB pages"
QEMU_CPU=max,pauth-impdef=on cross test --package waitaccum-patch
# Left to the host, qemu's search for an address that is aligned to such pages sometimes fails.
QEMU_CPU=neoverse-n1 QEMU_PAGESIZE=65536 QEMU_RESERVED_VA=8G cross test --package waitaccum-patch --test generated -- preservation
[ "${1:-}" != patch ] || exit 0

cross build --package pg_waitaccum --package waitaccum-patch
scripts/build.sh if-stale

say "aarch64: each architecture's pg_waitaccum_check on the other's server"
# Under its own path, qemu would find the arm64 file.
cp "$bindir/postgres" "$TARGET/cross/postgres.x86-64"
for server in "$QEMU_LD_PREFIX$bindir/postgres" "$TARGET/cross/postgres.x86-64"; do
    diff <("$TARGET/pg15/pg_waitaccum_check" --list "$server") <(qemu-aarch64 "$built/pg_waitaccum_check" --list "$server")
    "$TARGET/pg15/pg_waitaccum_check" "$server"
done

say "aarch64: Debian's server"
export WAITACCUM_ARCHITECTURE=aarch64 WAITACCUM_EMULATED=$QEMU_LD_PREFIX$bindir/postgres WAITACCUM_LIBRARY=$built/libpg_waitaccum.so
export QEMU_CPU=max,pauth-impdef=on
core=(witness writes_and_syncs ten_sleeps the_recorder_is_proven a_clock_that_is_absent)
server_tests server -- "${core[@]}" attribution:: explain::each_execution history::a_window slow::each_statement blocking::inserts_queue

[ "${1:-}" = full ] || exit 0
for recipe in arm64-clang arm64-guarded arm64-Os; do
    say "aarch64: $recipe"
    WAITACCUM_EMULATED=$(dirname "$(scripts/compile-server.sh "$recipe")")/postgres
    "$TARGET/pg15/pg_waitaccum_check" "$WAITACCUM_EMULATED"
    server_tests server -- "${core[@]}"
done
say "aarch64: PostgreSQL's own suites"
WAITACCUM_EMULATED=$QEMU_LD_PREFIX$bindir/postgres scripts/test-suites.sh "$PG_CONFIG" regression
