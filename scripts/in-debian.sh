#!/usr/bin/env bash
# Runs a command in a root file system of Debian's suite $1, with this checkout, Rust and a target folder of its own.
set -euo pipefail
. scripts/common.sh

[ "$(id -u)" = 0 ] || die "a root file system of another Debian takes root"
root=$CACHE/debian-$1
if [ ! -d "$root" ]; then
    need_packages mmdebstrap
    say "making a root file system of Debian $1"
    rm -rf "$root.partial"
    # The same mirror as this system's, fetched in the same way.
    mmdebstrap --quiet --variant=apt --include=make,git,procps --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
        --aptopt="$(apt-config dump --no-empty Acquire::Check-Valid-Until Acquire::Check-Date Acquire::http; echo 'quiet "1";')" \
        "$1" "$root.partial" "$(debian_mirror)" >&2
    # Installing a server must not start one, or make a cluster.
    install <(printf '#!/bin/sh\nexit 101\n') "$root.partial/usr/sbin/policy-rc.d"
    install -D -m 644 <(echo 'create_main_cluster = false') "$root.partial/etc/postgresql-common/createcluster.d/tests.conf"
    cp /etc/resolv.conf /etc/hosts "$root.partial/etc/"
    mv "$root.partial" "$root"
fi

cargo fetch --locked --quiet
rust=$(rustc --print sysroot)
export CARGO_HOME=${CARGO_HOME:-$HOME/.cargo} CARGO_TARGET_DIR=$TARGET/debian-$1 CARGO_NET_OFFLINE=true PG_CONFIG=pg_config
export PATH=$rust/bin:/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C.UTF-8
unset LIBCLANG_PATH
mkdir -p "$CARGO_TARGET_DIR"
# shellcheck disable=SC2016 # the inner shell expands these
exec unshare --mount bash -ec '
    for folder in /proc /sys /dev "$PWD" "$CARGO_TARGET_DIR" "$CARGO_HOME" "$1"; do
        mount --rbind --mkdir "$folder" "$0$folder"
    done
    exec chroot "$0" env --chdir="$PWD" "${@:2}"' "$root" "$rust" "${@:2}"
