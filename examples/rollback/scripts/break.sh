#!/bin/sh
echo "$(ctx node id): $(ctx operation name) is broken" >&2
exit 1
