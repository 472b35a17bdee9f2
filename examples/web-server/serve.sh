#!/bin/sh -e
mkdir -p site
printf '%s\n' "$greeting" > site/index.html

if [ "$deploy_action" != UPDATE ]; then
    python3 -u -m http.server --bind "$address" --directory site "$port" > access.log 2>&1 &
    echo $! > pid
    until grep -q Serving access.log; do
        kill -0 "$(cat pid)" || { cat access.log >&2; exit 1; }
        sleep 0.1
    done
fi
printf 'http://%s:%s/' "$address" "$port" > "$heat_outputs_path.url"
