#!/usr/bin/env bash
# Builds release 0.1.0 for $PG_CONFIG's server, and prints the folder that has its source and pg_waitaccum.so.
set -euo pipefail
. scripts/common.sh

commit=bc9c125
tree=$TARGET/released
if [ ! -e "$tree/complete" ]; then
    command -v git >/dev/null || need_packages git
    git cat-file -e "$commit" 2>/dev/null || die "commit $commit is missing; run: git fetch --unshallow"
    mkdir -p "$tree"
    git archive "$commit" | tar -x -C "$tree"
    # It shares the builds of its dependencies with ours, and so must not take our library's name.
    sed -i 's/^\[lib\]$/&\nname = "released"/' "$tree/Cargo.toml"
    touch "$tree/complete"
fi
cmp "$tree/sql/pg_waitaccum--0.1.0.sql" sql/pg_waitaccum--0.1.0.sql >&2 || die "a released script must never change"
scripts/build.sh rustc --manifest-path "$tree/Cargo.toml" --target-dir "$TARGET" >&2
cp "$TARGET/release/libreleased.so" "$tree/pg_waitaccum.so"
echo "$tree"
