#!/usr/bin/env bash
# Runs a command against a private copy of $PG_CONFIG's server, into which the built
# extension and the test modules are installed. The copy is removed afterwards.
set -euo pipefail
. scripts/common.sh

stage=$(mktemp -d -t waitaccum-stage.XXXXXX)
trap 'rm -rf "$stage"' EXIT
WAITACCUM_BINDIR=$(stage_server "$stage")
WAITACCUM_MAJOR=$(major_of "$PG_CONFIG")
WAITACCUM_LIBDIR=$stage$("$PG_CONFIG" --pkglibdir)
export WAITACCUM_BINDIR WAITACCUM_MAJOR WAITACCUM_LIBDIR

if [ -n "${WAITACCUM_EMULATED:-}" ]; then
    # The arm64 server takes the place of this machine's, which still makes the data directories.
    ln -sf "$("$PG_CONFIG" --bindir)/initdb" "$WAITACCUM_BINDIR/"
    # Where a server that was built from source looks for its files.
    mkdir "$WAITACCUM_BINDIR/../share"
    ln -s "$stage$("$PG_CONFIG" --sharedir)" "$WAITACCUM_BINDIR/../share/postgresql"
    ln -s . "$WAITACCUM_LIBDIR/postgresql"
    rm -r "$WAITACCUM_BINDIR/postgres" "$WAITACCUM_LIBDIR"/*.so
    cp "$WAITACCUM_EMULATED" "$WAITACCUM_BINDIR/postgres.arm64"
    find "$(dirname "$WAITACCUM_EMULATED")/../lib" -maxdepth 2 -name '*.so' -exec cp -t "$WAITACCUM_LIBDIR" {} +
    # shellcheck disable=SC2016 # the script expands these
    install <(printf '#!/bin/sh\nexec qemu-aarch64 "$0.arm64" "$@"\n') "$WAITACCUM_BINDIR/postgres"
    PG_CONFIG=$PWD/scripts/arm64-pg_config.sh
fi
# A build for another processor or C library.
[ -z "${WAITACCUM_LIBRARY:-}" ] || cp "$WAITACCUM_LIBRARY" "$WAITACCUM_LIBDIR/pg_waitaccum.so"

for module in tests/modules/*.c ${WAITACCUM_MODULES:-}; do
    # The staged file may be a link to the server's own.
    rm -f "$WAITACCUM_LIBDIR/$(basename "$module" .c).so"
    "${WAITACCUM_CC:-cc}" -O2 -Wall -Werror -fno-strict-aliasing -fwrapv -DREFINT_VERBOSE -D_GNU_SOURCE -fPIC -shared -idirafter scripts/include \
        -isystem "$("$PG_CONFIG" --includedir-server)" -idirafter "$("$PG_CONFIG" --includedir)" \
        -o "$WAITACCUM_LIBDIR/$(basename "$module" .c).so" "$module"
done
# Loaded after start-up, this copy keeps its stores as they were compiled.
cp "$WAITACCUM_LIBDIR/waitlab.so" "$WAITACCUM_LIBDIR/latelab.so"
chmod -R a+rX "$stage"
"$@"
