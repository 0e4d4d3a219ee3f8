#!/usr/bin/env bash
# Tests a finished build on $PG_CONFIG's server. $1 chooses the tests:
#   core      counts, attribution, locks, work, errors, plans and metrics
#   shared    all that can share the machine with other work
#   findings  those that need a quiet machine, since the report would find any other load; more arguments choose among them
set -euo pipefail
. scripts/common.sh
. scripts/steps.sh

major=$(major_of "$PG_CONFIG")
# Most tests sleep for much of their time.
export RUST_TEST_THREADS=${RUST_TEST_THREADS:-$(($(nproc) + 2))}

upgrades() {
    if [ "$major" -le 18 ]; then
        scripts/released.sh "${!RELEASES[@]}"
        server_tests upgrade
    else
        say "not run: the upgrade from 0.1.0, which did not support PostgreSQL $major"
        scripts/released.sh 0.2.0
        server_tests upgrade -- --skip a_cluster_of_0_1_0
    fi
}

case $1 in
core) server_tests server -- counts:: attribution:: between_hooks:: blocking:: lock_ work:: plans:: errors:: metrics:: ;;
shared)
    step "$major: server tests" server_tests server
    if [[ $("$PG_CONFIG" --bindir) = /usr/lib/postgresql/* ]]; then
        # Not in the background, since the other tests copy the folders that this installs into.
        need_packages "postgresql-$major-pg-wait-sampling" prometheus prometheus-postgres-exporter curl \
            pgbouncer python3-django python3-psycopg2 ruby-activerecord ruby-pg
        beside "$major: JIT, and Debian's packages" server_tests debian
    else
        say "not run: the tests with JIT and with Debian's packages, which need Debian's server"
    fi
    beside "$major: upgrades" upgrades
    step "$major: the report's page" server_tests browser
    await
    ;;
findings)
    if [ ! -w /sys/fs/cgroup/cpu/tasks ] && ! { [ -w /sys/fs/cgroup ] && grep -qsw cpu /sys/fs/cgroup/cgroup.subtree_control; }; then
        say "not run: the incident with a CPU quota, which needs the right to make a control group"
        set -- "$@" --skip a_quota_of_a_control_group
    fi
    if [ ! -e "$("$PG_CONFIG" --pkglibdir)/llvmjit.so" ]; then
        say "not run: the incident with JIT, which this server lacks"
        set -- "$@" --skip jit_compilation
    fi
    alone "$major: the report's findings" server_tests findings -- "${@:2}"
    ;;
*) die "\"$1\" is none of core, shared and findings" ;;
esac
