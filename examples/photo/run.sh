#!/bin/sh
# Turns a JPEG or PNG photo into a label and a one-line alert, over MQTT. Start "pipit serve" first.
#
#   examples/photo/run.sh photo.jpg
set -eu
photo=$(base64 -w 0 "${1:?give a JPEG or PNG file}")

need() { pipit model show "$1" >/dev/null 2>&1 || pipit model add "$1" "$2" >&2; }
need vit hf://google/vit-base-patch16-224
need chat hf://HuggingFaceTB/SmolLM2-360M-Instruct
pipit model add watch "$(dirname "$0")/ensemble.json" >&2

printf '{"model": "watch", "inputs": {"photo": "%s", "place": "front door"}}\n' "$photo" | pipit submit -
