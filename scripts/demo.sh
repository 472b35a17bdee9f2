#!/bin/sh
# Runs the first example in a home of its own, and leaves nothing behind.
set -eu
STACKSTEP_HOME=$(mktemp -d)
export STACKSTEP_HOME
unset STACKSTEP_AWS_STACK STACKSTEP_URL
trap 'stackstep local stop; rm -rf "$STACKSTEP_HOME"' EXIT
trap 'exit 130' INT TERM

show() {
    printf '\n$ %s\n' "$*"
    "$@"
}

echo "This demo uses a temporary home and --servers process: its three servers run examples/signals/boot.sh as you."
show stackstep local start --servers process
show stackstep up examples/signals/three-servers.yaml -s demo
show stackstep signals -s demo
show stackstep down -s demo
echo
