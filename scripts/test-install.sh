#!/usr/bin/env bash
# Tests the ways of installing. It installs the package on this system, and removes it again.
set -euo pipefail
. scripts/common.sh

[ "$(id -u)" = 0 ] || die "this installs a package and makes a cluster; run it as root, on a machine for testing"
need_packages lintian git pgxnclient
major=$(major_of "$PG_CONFIG")
cluster=waitaccum_test_$$
work=$(mktemp -d)
clean_up() {
    [ ! -d "/etc/postgresql/$major/$cluster" ] || pg_dropcluster --stop "$major" "$cluster"
    rm -rf "$work"
}
trap clean_up EXIT
expect() { [ "$2" = "$1" ] || die "expected \"$1\", but got \"$2\""; }
scripts/build.sh if-stale

say "a build that cannot go ahead says why in one line"
# Runs make with the program $1 replaced by the script $2, and expects $3 in its message.
refusal() {
    mkdir -p "$work/fake"
    install <(printf '#!/bin/sh\n%s\n' "$2") "$work/fake/$1"
    PATH=$work/fake:$PATH scripts/build.sh 2>"$work/message" && die "a build went ahead with a bad $1"
    expect "1 1" "$(wc -l <"$work/message") $(grep -c "$3" "$work/message")"
    rm -r "$work/fake"
}
PG_CONFIG=/absent/pg_config refusal true '' 'does not exist; set it'
PG_CONFIG=pg_config refusal pg_config 'echo PostgreSQL 13.4' 'is not supported; set PG_CONFIG'
PG_CONFIG=pg_config refusal pg_config 'echo PostgreSQL 16.1' 'headers are missing; install'
refusal rustc 'echo rustc 1.70.0' 'too old for PostgreSQL'
PG_CONFIG=pg_config refusal pg_config 'echo PostgreSQL 20devel' 'is not supported; set PG_CONFIG'
refusal uname 'echo Linux riscv64' 'runs only on Linux, on x86-64 or aarch64'

say "make install in a fresh clone, after another user's build and without Rust, as under sudo"
git -c safe.directory='*' clone --quiet "file://$PWD" "$work/clone"
install -D -t "$work/clone/target/pg$major" "$TARGET/pg$major"/*
chown -R nobody "$work/clone"
env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin make --quiet -C "$work/clone" install DESTDIR="$work/root" \
    PG_CONFIG="$("$PG_CONFIG" --bindir)/pg_config"
expect "" "$(find "$work/clone" -user root)"
for file in "--pkglibdir pg_waitaccum.so" "--bindir pg_waitaccum_check" "--sharedir extension/pg_waitaccum.control"; do
    test -f "$work/root$("$PG_CONFIG" "${file% *}")/${file#* }"
done
make --quiet -C "$work/clone" uninstall DESTDIR="$work/root"
expect "" "$(find "$work/root" -type f)"
expect "$(cargo pkgid --offline | sed 's/.*[@#]//')" "$(sed -n 's/^  "version": "\(.*\)",/\1/p' META.json)"

say "the package"
package=$(scripts/deb.sh)
lintian --allow-root --fail-on error,warning "$package"
dpkg-deb --extract "$package" "$work/package"
cmp "$work/package/usr/share/doc/postgresql-$major-waitaccum/CHANGELOG.md" CHANGELOG.md

latest=$(printf '%s\n' "${!RELEASES[@]}" | sort --version-sort | tail -n 1)
say "it upgrades a running $latest, as the README describes"
scripts/released.sh "$latest"
released=$TARGET/released/$latest
install -D -t "$work/old/pg$major" "$released/pg$major/pg_waitaccum.so"
install "$TARGET/pg$major/pg_waitaccum_check" "$work/old/pg$major/"
in_turn dpkg --install "$(cd "$released" && CARGO_TARGET_DIR=$work/old scripts/deb.sh)"
sql() { runuser -u postgres -- psql --cluster "$major/$cluster" --no-psqlrc -qAt --set ON_ERROR_STOP=1 "$@"; }
cd /
pg_createcluster "$major" "$cluster" -o listen_addresses= >/dev/null
pg_conftool "$major" "$cluster" set shared_preload_libraries pg_waitaccum
pg_ctlcluster "$major" "$cluster" start
sql -c 'CREATE EXTENSION pg_waitaccum' -c 'SELECT pg_sleep(0.1)' -c "CREATE VIEW slept AS
    SELECT status, times, (SELECT sum(times) FROM pg_waitaccum_history('-infinity') WHERE wait_event = 'PgSleep') AS kept
    FROM pg_stat_waitaccum_info, pg_stat_waitaccum WHERE wait_event = 'PgSleep'" >/dev/null
expect "active|t|t" "$(sql -c 'SELECT status, times >= 99000, kept >= 99000 FROM slept')"
before=$(sql -c 'TABLE slept')
in_turn dpkg --install "$package"
expect "$before" "$(sql -c 'TABLE slept')"
pg_ctlcluster "$major" "$cluster" restart
installed="SELECT extversion FROM pg_extension WHERE extname = 'pg_waitaccum'"
expect "$latest" "$(sql -c "$installed")"
sql -c 'ALTER EXTENSION pg_waitaccum UPDATE'
expect "$(dpkg-deb --field "$package" Version)" "$(sql -c "$installed")"
expect "$before" "$(sql -c 'TABLE slept')"
expect t "$(sql -c "SELECT times >= 99000 FROM pg_waitaccum_top(by => 'event') WHERE key = 'Timeout:PgSleep'")"

say "PGXN's client checks it"
chmod 755 "$work"
chown -R postgres "$work/clone"
(cd "$work/clone" && runuser -u postgres -- pgxn check --pg_config "$("$PG_CONFIG" --bindir)/pg_config" --port "$(sql -c 'SHOW port')" ./)

say "removing it, as docs/safety.md describes"
sql -c 'DROP EXTENSION pg_waitaccum CASCADE'
pg_conftool "$major" "$cluster" remove shared_preload_libraries
pg_ctlcluster "$major" "$cluster" restart
in_turn dpkg --purge "postgresql-$major-waitaccum"
data=$(sql -c 'SHOW data_directory')
rm -r "$data/pg_stat/pg_waitaccum.stat" "$data/pg_stat_tmp/pg_waitaccum"
pg_ctlcluster "$major" "$cluster" restart
expect 0 "$(sql -c "SELECT count(*) FROM pg_available_extensions WHERE name = 'pg_waitaccum'")"
