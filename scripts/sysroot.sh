#!/usr/bin/env bash
# Unpacks PostgreSQL $3 of Debian's suite $1 for the architecture $2, with all that it needs, and prints the folder.
set -euo pipefail
. scripts/common.sh

SUITE=$1
root=$CACHE/$1-$2-$3
if [ ! -d "$root" ]; then
    mkdir -p "$CACHE"
    work=$(mktemp -d -p "$CACHE")
    trap 'rm -rf "$work"' EXIT
    touch "$work/status"
    printf 'Package: src:postgresql-%s\nPin: version *\nPin-Priority: 600\n' "$3" >"$work/preferences"
    options=(-o "Dir::Etc::preferences=$work/preferences"
        -o "APT::Architecture=$2" -o "APT::Architectures=$2" -o "Dir::State::status=$work/status")
    apt() { private_apt "$work" deb "${options[@]}" "$@"; }
    say "fetching PostgreSQL $3 of Debian $1 for $2"
    apt update >&2
    apt install --yes --download-only --no-install-recommends "postgresql-$3" libpq-dev >&2
    (cd "$work/archives" && apt download "postgresql-server-dev-$3" >&2)
    for package in "$work"/archives/*.deb; do
        dpkg-deb --extract "$package" "$work/root"
    done
    mv "$work/root" "$root"
fi
echo "$root"
