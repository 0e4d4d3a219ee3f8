#!/usr/bin/env bash
# Runs a cargo command (default: build) on the extension, for the server that $PG_CONFIG describes.
# A build leaves what gets installed in target/pgNN/. "if-stale" builds unless that is newer than the source.
# "quick" builds for tests only, with little optimisation.
set -euo pipefail
. scripts/common.sh

[[ $(uname -sm) =~ ^Linux\ (x86_64|aarch64)$ ]] || die "pg_waitaccum runs only on Linux, on x86-64 or aarch64"
if ! command -v "$PG_CONFIG" >/dev/null; then
    [ "$PG_CONFIG" = pg_config ] || die "PG_CONFIG is \"$PG_CONFIG\", which does not exist; set it to your server's pg_config"
    need_packages postgresql postgresql-server-dev-all
fi
# Any other name for the same server would make cargo generate its bindings again.
PG_CONFIG=$(command -v "$("$PG_CONFIG" --bindir)/pg_config" || command -v "$PG_CONFIG")
major=$(major_of "$PG_CONFIG")
case $major in
14 | 15 | 16 | 17 | 18) rust=1.94 ;;
19) rust=1.96 ;;
*) die "$("$PG_CONFIG" --version) is not supported; set PG_CONFIG to the pg_config of a version from 14 to 19" ;;
esac
if [ "${1:-}" = if-stale ]; then
    [ -z "$(find Cargo.* src crates -newer "$TARGET/pg$major/pg_waitaccum_check" 2>&1)" ] && exit
    set -- build
fi

remedy="install version $rust or later, as https://rustup.rs describes"
is_recent() { printf 'rustc %s\n%s\n' "$rust" "$(rustc --version)" | sort --check=quiet --version-sort; }
command -v cargo >/dev/null || die "Rust is missing; $remedy"
build=$TARGET
options=(--locked --release --package pg_waitaccum --no-default-features --features "pg$major")
# Tests fetch a server of 19, and so the Rust that it takes. Two versions must not share a folder.
if [[ $major = 19 && $PG_CONFIG = "$CACHE"/* ]] && ! is_recent; then
    PATH=$(conda_rust $rust):$PATH
    build=$TARGET/rust-$rust
    export "CARGO_TARGET_$(uname -m | tr '[:lower:]' '[:upper:]')_UNKNOWN_LINUX_GNU_LINKER=cc"
fi
is_recent || die "$(rustc --version) is too old for PostgreSQL $major; $remedy"
if [ ! -e "$("$PG_CONFIG" --includedir-server)/postgres.h" ]; then
    [[ $("$PG_CONFIG" --bindir) = /usr/lib/postgresql/* ]] ||
        die "the server's headers are missing; install the development package of PostgreSQL $major"
    need_packages "postgresql-server-dev-$major"
fi
command -v cc >/dev/null || need_packages build-essential
[ -n "${LIBCLANG_PATH:-}" ] || compgen -G '/usr/lib*/llvm*/lib*/libclang[.-]*so*' >/dev/null ||
    compgen -G '/usr/lib*/libclang.so*' >/dev/null || need_packages libclang-dev

export CARGO_TARGET_DIR=$build PGRX_PG_CONFIG_PATH=$PG_CONFIG
export BINDGEN_EXTRA_CLANG_ARGS="${BINDGEN_EXTRA_CLANG_ARGS:+$BINDGEN_EXTRA_CLANG_ARGS }-idirafter $PWD/scripts/include"
# Other packages would mean other features of the dependencies, and so a second build of those. "rustc" takes only one.
[ "${1:-}" = rustc ] || options+=(--package waitaccum-patch --features waitaccum-patch/cli)
case ${1:-build} in
build) ;;
quick) options+=(--config scripts/quick.toml --config profile.release.package.pg_waitaccum.opt-level=0) ;;
*) exec cargo "$1" "${options[@]}" "${@:2}" ;;
esac
cargo build "${options[@]}" "${@:2}"
install -D "$build/release/libpg_waitaccum.so" "$TARGET/pg$major/pg_waitaccum.so"
install "$build/release/pg_waitaccum_check" "$TARGET/pg$major/"
# A quick build counts as stale, so that make install never takes it.
[ "${1:-}" != quick ] || touch --date @0 "$TARGET/pg$major/pg_waitaccum_check"
