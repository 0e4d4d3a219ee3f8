#!/usr/bin/env bash
# Installs what checks the report's script, and what drives a browser in the tests.
set -euo pipefail
. scripts/common.sh

command -v npm >/dev/null || die "the tests and make lint need Node.js 20 or later, with npm"
command -v chromium >/dev/null || need_packages chromium fonts-dejavu-core
in_turn sh -c '[ node_modules/.package-lock.json -nt package-lock.json ] || npm ci --silent --ignore-scripts'
