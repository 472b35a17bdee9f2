#!/bin/sh
# Installs a built wheel, then the committed tree from a git URL, and runs the demo from each outside the checkout.
set -eu
checkout=$(pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

.venv/bin/python -m build --wheel --outdir "$work/dist" . > "$work/build.log"
cp -R examples scripts "$work"
cd "$work"
"$checkout/.venv/bin/python" -m venv venv
for package in dist/*.whl "git+file://$checkout"; do
    venv/bin/python -m pip install --quiet --disable-pip-version-check --constraint "$checkout/constraints.txt" "$package"
    PATH="$work/venv/bin:$PATH" sh scripts/demo.sh > demo.log 2>&1 || { cat demo.log; exit 1; }
    grep '^reports = ' demo.log
    venv/bin/python -m pip uninstall --quiet --yes stackstep
done
