# shellcheck shell=bash
# Shared by the scripts in this folder. Source it from the project's root.

PG_CONFIG=${PG_CONFIG:-pg_config}
# shellcheck disable=SC2034 # for the scripts that source this
CONDA_MAJORS=(14 15 16 17 18)
# shellcheck disable=SC2034 # the same
declare -A RELEASES=([0.1.0]=bc9c125 [0.2.0]=13069df)
TARGET=${CARGO_TARGET_DIR:-$PWD/target}

# Servers that tests fetch or build. PostgreSQL refuses to run as root, so
# root's copies must lie where an unprivileged account can read them.
if [ "$(id -u)" = 0 ]; then
    CACHE=/var/cache/pg_waitaccum
else
    CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/pg_waitaccum
fi
export CACHE TARGET

say() { printf '==> %s\n' "$*" >&2; }

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

# Runs a package manager, which fails if a script beside this one is running another.
in_turn() {
    mkdir -p "$CACHE"
    flock "$CACHE/lock" "$@"
}

# Installs the Debian packages that are missing, or prints the command that would.
need_packages() {
    local package missing=()
    for package in "$@"; do
        dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null | grep -qx installed ||
            missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    command -v apt-get >/dev/null || die "install this system's equivalents of: ${missing[*]}"
    [ "$(id -u)" = 0 ] ||
        die "packages are missing; run: sudo apt-get update && sudo apt-get install ${missing[*]}"
    say "installing ${missing[*]}"
    in_turn apt-get update -qq >&2 || say "some package lists could not be refreshed"
    DEBIAN_FRONTEND=noninteractive in_turn apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

debian_mirror() {
    # shellcheck disable=SC2016 # apt expands these
    in_turn apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p | grep . ||
        die "no Debian mirror is known; run: sudo apt-get update"
}

# Runs apt-get on lists of kind $2 for Debian's $SUITE, or else 12, kept in the folder $1. The system's own stay as they are.
private_apt() {
    local mirror
    mirror=$(debian_mirror)
    chmod 755 "$1"
    mkdir -p "$1/lists/partial" "$1/archives/partial" "$1/parts"
    echo "$2 [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror ${SUITE:-bookworm} main" >"$1/sources.list"
    # That one only adds to another.
    [ "${SUITE:-}" != experimental ] || sed -i 'p; s/ experimental / forky /' "$1/sources.list"
    apt-get -qq -o "Dir::Etc::sourcelist=$1/sources.list" -o "Dir::Etc::sourceparts=$1/parts" -o Debug::NoLocking=true \
        -o "Dir::State::lists=$1/lists" -o "Dir::Cache=$1" -o "Dir::Cache::archives=$1/archives" \
        -o "APT::Sandbox::User=$(id -un)" "${@:3}"
}

# The major version of the server that pg_config $1 describes.
major_of() { "$1" --version | sed -E 's/^PostgreSQL ([0-9]+).*/\1/'; }

# Runs a command as an account that PostgreSQL accepts.
unprivileged() {
    if [ "$(id -u)" = 0 ]; then
        setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups "$@"
    else
        "$@"
    fi
}

# Makes a private copy of $PG_CONFIG's server under the folder $1, with the built extension
# installed, and prints its bindir. PostgreSQL finds its files relative to its executable.
stage_server() {
    local bindir folder
    bindir=$("$PG_CONFIG" --bindir)
    [ -x "$bindir/postgres" ] || need_packages "postgresql-$(major_of "$PG_CONFIG")"
    chmod 755 "$1"
    if [ -d "$bindir/../conda-meta" ]; then
        # Conda writes the place of installation into each executable instead.
        MAMBA_REGISTER_ENVS=false in_turn micromamba create --quiet --yes --offline \
            --prefix "$1${bindir%/*}" --clone "${bindir%/*}" >&2
    else
        for folder in "$bindir" "$("$PG_CONFIG" --pkglibdir)" "$("$PG_CONFIG" --sharedir)"; do
            mkdir -p "$1$folder"
            cp -rsn --no-preserve=mode "$folder/." "$1$folder"
        done
        # Libraries beside a relocatable server's own.
        [ -e "$1$bindir/../lib" ] || [ ! -d "$bindir/../lib" ] || ln -s "$bindir/../lib" "$1$bindir/../lib"
        for folder in postgres initdb pg_ctl pg_upgrade pg_rewind; do
            cp --remove-destination "$bindir/$folder" "$1$bindir/"
        done
    fi
    DESTDIR=$1 PG_CONFIG=$PG_CONFIG scripts/install.sh
    chmod -R a+rX "$1"
    echo "$1$bindir"
}

# Prints the pg_config of conda-forge's server of version $1, fetched if need be.
conda_server() {
    local prefix=$CACHE/conda-$1
    if [ ! -x "$prefix/bin/pg_config" ]; then
        say "fetching PostgreSQL $1"
        in_turn micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "postgresql=$1" >&2 ||
            die "could not fetch PostgreSQL $1"
    fi
    echo "$prefix/bin/pg_config"
}

# The same for a major that only Debian's experimental suite has. Its programs are pointed at that suite's C library.
experimental_server() {
    local root bindir libraries program
    root=$(scripts/sysroot.sh experimental "$(dpkg --print-architecture)" "$1") || exit
    bindir=$root/usr/lib/postgresql/$1/bin
    if [ ! -e "$root/relinked" ]; then
        need_packages patchelf
        libraries=$root/usr/lib/$(uname -m)-linux-gnu
        for program in "$bindir"/*; do
            [ "$(head -c 2 "$program")" = '#!' ] ||
                patchelf --set-interpreter "$(echo "$libraries"/ld-linux-*)" --force-rpath --set-rpath "$libraries" "$program" || exit
        done
        touch "$root/relinked"
    fi
    echo "$bindir/pg_config"
}

# Prints the folder with the programs of conda-forge's Rust $1, fetched if need be.
conda_rust() {
    # Two builds may want it at once, so looking for it takes a turn too.
    in_turn sh -c "[ -x '$CACHE/rust-$1/bin/cargo' ] ||
        micromamba create --quiet --yes --prefix '$CACHE/rust-$1' --channel conda-forge rust=$1" >&2 ||
        die "could not fetch Rust $1"
    echo "$CACHE/rust-$1/bin"
}

# Runs the test program $1 against $PG_CONFIG's server. Further arguments go to cargo.
server_tests() {
    scripts/with-server.sh timeout 40m cargo test --locked --package waitaccum-tests --test "$@"
}

# Runs the cargo command $1 on the ledger, with loom's atomics in place of the real ones.
with_loom() {
    RUSTFLAGS='--cfg loom' cargo "$1" --locked --release --config scripts/quick.toml --target-dir "$TARGET/loom" \
        --package waitaccum-ledger "${@:2}"
}
