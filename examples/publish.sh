#!/bin/sh
# Sends a prompt to a device and prints the answer. Needs mosquitto-clients and jq.
# Usage: publish.sh DEVICE PROMPT [FLAG OF mosquitto_rr...]
set -eu
device=$1 prompt=$2
shift 2
id=sh-$(cat /proc/sys/kernel/random/uuid) # an id that was used before gets its old result
job=$(jq -nc --arg id "$id" --arg prompt "$prompt" '{$id, $prompt, max_tokens: 64}')

# mosquitto_rr subscribes before it publishes, so it cannot miss the result.
result=$(mosquitto_rr -V 311 -q 1 -W 120 -t "pipit/$device/jobs" -e "pipit/$device/jobs/$id/result" -m "$job" "$@")
printf '%s\n' "$result" | jq -r 'if .status == "done" then .text else "\(.error.message // .status)\n" | halt_error(1) end'
