#!/bin/sh
# A real server would install its software here.
# With an id, a signal that curl sends twice counts once.
SIGNAL --silent --retry 5 --data-binary '{"status": "SUCCESS", "id": "ROLE", "data": "ROLE is up"}'
