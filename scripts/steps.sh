# shellcheck shell=bash
# Steps that say how long they took, one after another or side by side. Source it after common.sh.

mkdir -p "$TARGET"
declare -A logs=()
trap 'for job in "${!logs[@]}"; do kill -- "-$job" 2>/dev/null || true; done' EXIT

# Runs a command under the name $1. The line with its time is also added to the file $TIMES.
step() {
    local start=$SECONDS
    say "$1"
    "${@:2}"
    printf '%5d s  %s\n' $((SECONDS - start)) "$1" | tee -a "${TIMES:-/dev/null}" >&2
}

# The same in the background, in a process group of its own. Its output is kept for `await`.
beside() {
    local log
    log=$(mktemp "$TARGET/beside.XXXXXX")
    flock --shared 9
    set -m
    # Only the subshell keeps the lock, and not a daemon that a package may start.
    (step "$1, in the background" "${@:2}" 9>&-; exit) </dev/null >"$log" 2>&1 &
    set +m
    logs[$!]=$log
} 9>"$TARGET/busy"

# Waits for all that this script has started with `beside`.
await() {
    local job status
    for job in "${!logs[@]}"; do
        wait "$job" && status=0 || status=$?
        cat "${logs[$job]}" >&2
        [ "$status" = 0 ] || die "this step failed: $(head -n 1 "${logs[$job]}")"
        rm "${logs[$job]}"
        unset "logs[$job]"
    done
}

# A step that needs a quiet machine. It starts once no script has anything left in the background.
alone() {
    flock "$TARGET/busy" true
    step "$@"
}
