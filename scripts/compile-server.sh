#!/usr/bin/env bash
# Builds PostgreSQL 15 with the named compiler recipe and prints its pg_config's path.
set -euo pipefail
. scripts/common.sh

recipe=$1
hardening='-fstack-protector-strong -fstack-clash-protection -fcf-protection'
hardening+=' -fno-omit-frame-pointer -mno-omit-leaf-frame-pointer -D_FORTIFY_SOURCE=3'
case $recipe in
gcc-O2) options=(CC=gcc CFLAGS=-O2) ;;
gcc-O3-lto) options=(CC=gcc 'CFLAGS=-O3 -flto=auto') ;;
gcc-O0-assert) options=(CC=gcc CFLAGS=-O0 --enable-cassert) ;;
clang-O2) options=(CC=clang CFLAGS=-O2) ;;
ubuntu)
    options=(CC=gcc "CFLAGS=-O2 -flto=auto -ffat-lto-objects $hardening"
        'LDFLAGS=-Wl,-Bsymbolic-functions -Wl,-z,relro -Wl,-z,now')
    ;;
red-hat)
    # At a fixed address, so that one build has absolute operands and jump tables.
    options=('CC=gcc -fno-pie -no-pie'
        "CFLAGS=-O2 -flto=auto -ffat-lto-objects -fexceptions -march=x86-64-v2 $hardening"
        'LDFLAGS=-Wl,-z,relro -Wl,-z,now')
    ;;
alpine)
    need_packages musl-tools
    options=("CC=$PWD/scripts/musl-cc.sh" CFLAGS=-Os)
    ;;
arm64-Os)
    # As before gcc 8, with no unwind table. Stripped, so that it has no other list of its functions either.
    options=(--host=aarch64-linux-gnu 'CFLAGS=-Os -fno-asynchronous-unwind-tables -fno-unwind-tables' LDFLAGS_EX=-s)
    ;;
arm64-clang) options=('CC=clang --target=aarch64-linux-gnu' CFLAGS=-O2 --host=aarch64-linux-gnu) ;;
arm64-guarded)
    # With link-time optimisation, gcc reaches the pointer from an anchor and not through the GOT.
    options=(--host=aarch64-linux-gnu 'CFLAGS=-O2 -flto=auto -mbranch-protection=standard')
    ;;
*) die "unknown recipe \"$recipe\"" ;;
esac

prefix=$CACHE/$recipe
if [ ! -d "$prefix" ]; then
    need_packages build-essential clang bison flex
    source=$(scripts/source.sh)
    work=$(mktemp -d -p "$CACHE")
    trap 'rm -rf "$work"' EXIT
    say "building PostgreSQL: $recipe"
    (
        cd "$work"
        unset MAKELEVEL MAKEFLAGS
        # Only the server itself is worth optimising.
        "$source/configure" --prefix="$prefix" --without-readline --without-zlib \
            --with-system-tzdata=/usr/share/zoneinfo "${options[@]}" &&
            make -j "$(nproc)" -C src all-{common,port,timezone,backend}-recurse &&
            make -j "$(nproc)" COPT=-O0 && make install DESTDIR="$work/root" && mv "$work/root$prefix" "$prefix"
    ) >"$work/log" 2>&1 || die "the build failed: $(tail -n 20 "$work/log")"
fi
echo "$prefix/bin/pg_config"
