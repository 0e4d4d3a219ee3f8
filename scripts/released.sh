#!/usr/bin/env bash
# Builds each release in $@ for $PG_CONFIG's server. target/released/VERSION/ then has its source and pgNN/pg_waitaccum.so.
set -euo pipefail
. scripts/common.sh

command -v git >/dev/null || need_packages git
for version in "$@"; do
    commit=${RELEASES[$version]}
    tree=$TARGET/released/$version
    library=$tree/pg$(major_of "$PG_CONFIG")/pg_waitaccum.so
    if [ ! -e "$tree/complete" ]; then
        git cat-file -e "$commit" 2>/dev/null || die "commit $commit is missing; run: git fetch --unshallow"
        mkdir -p "$tree"
        git archive "$commit" | tar -x -C "$tree"
        # It shares the builds of its dependencies with ours, and so must not take our library's name.
        sed -i 's/^\[lib\]$/&\nname = "released"/' "$tree/Cargo.toml"
        # Cargo shares a build only if the features are the same. These crates turn on those that ours have.
        cat >>"$tree/Cargo.toml" <<END
[target.'cfg(unix)'.dependencies]
bytemuck = { version = "1", features = ["derive"] }
clap = { version = "4", default-features = false, features = ["std", "derive", "help", "usage", "error-context"] }
foldhash = "0.1"
maud = "0.27"
rustix = { version = "1", default-features = false, features = ["fs", "std"] }
END
        cp Cargo.lock "$tree/"
        cargo update --quiet --workspace --manifest-path "$tree/Cargo.toml"
        touch "$tree/complete"
    fi
    for script in "$tree"/sql/*.sql; do
        cmp "$script" "sql/${script##*/}" || die "a released script must never change"
    done
    [ ! -e "$library" ] || continue
    # Its own crates compile several times faster without optimisation, and write the same files.
    options=(--config profile.release.package.pg_waitaccum.opt-level=0)
    for crate in "$tree"/crates/*; do
        options+=(--config "profile.release.package.waitaccum-${crate##*/}.opt-level=0")
    done
    scripts/build.sh rustc --manifest-path "$tree/Cargo.toml" "${options[@]}"
    # Each version of Rust has its own folder.
    find "$TARGET" -maxdepth 3 -path '*/release/libreleased.so' -exec install -D {} "$library" \; -delete
done
