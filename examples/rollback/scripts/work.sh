#!/bin/sh
echo "$(ctx node id): $(ctx operation name) works"
