#!/usr/bin/env bash
# Runs pgbench on a throwaway copy of $PG_CONFIG's server, and prints what it waited for.
# Then stages a lock pile-up, and prints the report's findings.
set -euo pipefail
. scripts/common.sh

work=$(mktemp -d -t waitaccum-demo.XXXXXX)
cluster=$work/cluster
server() { unprivileged "$bindir/$1" "${@:2}"; }
sql() { server psql --no-psqlrc --quiet --set ON_ERROR_STOP=1 --pset footer=off "$@"; }
clean_up() {
    [ ! -e "$cluster/data/postmaster.pid" ] || server pg_ctl --silent -D "$cluster/data" -m immediate stop
    rm -rf "$work"
}
trap clean_up EXIT

bindir=$(stage_server "$work")
install -d -o "$(unprivileged id -u)" "$cluster"
cd "$cluster"
unset "${!PG@}"
export PGHOST=$cluster PGUSER=postgres LC_ALL=C

say "starting $(server postgres --version)"
server initdb --no-sync -U postgres -A trust -E UTF8 data >/dev/null
cat >>data/postgresql.conf <<END
listen_addresses = ''
unix_socket_directories = '$cluster'
shared_preload_libraries = 'pg_waitaccum'
pg_waitaccum.history_interval = 250ms
END
server pg_ctl --silent -D data -l log start || die "the server did not start: $(cat log)"
sql -c 'CREATE EXTENSION pg_waitaccum'
sql --echo-queries -c 'SELECT status, reason, sites, clock FROM pg_stat_waitaccum_info'

say "running pgbench: 8 clients, 1,000 transactions each"
server pgbench --initialize --quiet --scale 4 2>/dev/null
sql -c "SELECT pg_stat_reset_shared('waitaccum')" >/dev/null
server pgbench --no-vacuum --client 8 --transactions 1000 | grep '^tps'
echo
sql --echo-queries -c "SELECT * FROM pg_stat_waitaccum_summary WHERE phase IN ('plan', 'execute', 'commit')
ORDER BY times DESC LIMIT 12"

say "staging a lock pile-up: an ALTER TABLE waits for an open transaction, and everyone for it"
since=$(sql -At -c "SELECT now() + interval '0.3 s'")
server pgbench --no-vacuum --client 16 --time 12 --rate 100 --latency-limit 500 >/dev/null &
sleep 5
PGAPPNAME=billing-cron sql -c 'BEGIN' -c 'SELECT count(*) FROM pgbench_tellers' -c '\! sleep 4' -c 'COMMIT' >/dev/null &
sleep 0.5
PGAPPNAME=migration sql -c 'ALTER TABLE pgbench_tellers ADD COLUMN note text'
wait
echo
sql -At -c "SELECT pg_waitaccum_report('$since', format => 'html')" >"$TARGET/demo-report.html"
sql -At -c "SELECT pg_waitaccum_report('$since')" >"$TARGET/demo-report.txt"
say "the whole report is in $TARGET/demo-report.txt, and as a page in demo-report.html beside it"
sed '/^$/q' "$TARGET/demo-report.txt"
