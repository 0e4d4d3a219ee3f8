#!/usr/bin/env bash
# Runs the cargo command $2 for the target $1, whose C compiler is $WAITACCUM_CC. Results go to target/cross/.
set -euo pipefail
. scripts/common.sh

# The oldest Rust that is supported, which is thus tested too.
toolchain=$CACHE/rust-cross
if [ ! -x "$toolchain/bin/cargo" ]; then
    command -v micromamba >/dev/null || die "Rust for other targets comes from conda-forge, which takes micromamba"
    in_turn micromamba create --quiet --yes --prefix "$toolchain" --channel conda-forge \
        rust=1.94 rust-src=1.94 rust-std-aarch64-unknown-linux-gnu=1.94 >&2
fi

name=${1//-/_}
options=(--locked --release --config scripts/quick.toml --target "$1" --target-dir "$TARGET/cross")
export PATH=$toolchain/bin:$PATH CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=cc
export "CC_$name=$WAITACCUM_CC" "CARGO_TARGET_${name^^}_LINKER=$WAITACCUM_CC"
if [[ $1 = *-musl ]]; then
    # conda-forge has Rust's library for musl only as source. Its static unwinder, unlike Debian's, does without glibc.
    mkdir -p "$toolchain/musl"
    ln -sf "$toolchain"/lib/gcc/x86_64-*/*/libgcc_eh.a "$toolchain/musl/libgcc_s.a"
    options+=(-Zbuild-std)
    export RUSTC_BOOTSTRAP=1 "CARGO_TARGET_${name^^}_RUSTFLAGS=-Ctarget-feature=-crt-static -Clink-self-contained=no -L$toolchain/musl"
fi
cargo "$2" "${options[@]}" "${@:3}"
