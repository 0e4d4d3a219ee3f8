#!/usr/bin/env bash
# Copies a finished build to where PGXS would put it, under $DESTDIR. "remove" deletes it from there.
set -euo pipefail
. scripts/common.sh

built=$TARGET/pg$(major_of "$PG_CONFIG")
action=${1:-}
put() {
    local files=("${@:3}")
    files=("${files[@]##*/}")
    if [ "$action" = remove ]; then
        rm -f "${files[@]/#/${DESTDIR:-}$2/}"
    else
        install -D -m "$1" -t "${DESTDIR:-}$2" "${@:3}"
    fi || die "cannot write to ${DESTDIR:-}$2; run: sudo make ${action:+un}install PG_CONFIG=$(command -v "$PG_CONFIG")"
}
put 755 "$("$PG_CONFIG" --pkglibdir)" "$built/pg_waitaccum.so"
put 755 "$("$PG_CONFIG" --bindir)" "$built/pg_waitaccum_check"
put 644 "$("$PG_CONFIG" --sharedir)/extension" pg_waitaccum.control sql/*.sql
