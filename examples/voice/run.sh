#!/bin/sh
# Turns a spoken command into JSON, over MQTT. Start "pipit serve" first.
#
#   espeak-ng -w command.wav "Turn on the light in the kitchen."
#   examples/voice/run.sh command.wav
set -eu
recording=$(base64 -w 0 "${1:?give a WAV file}")

need() { pipit model show "$1" >/dev/null 2>&1 || pipit model add "$1" "$2" >&2; }
need whisper hf://openai/whisper-base
need chat hf://HuggingFaceTB/SmolLM2-360M-Instruct
pipit model add voice "$(dirname "$0")/ensemble.json" >&2

printf '{"model": "voice", "inputs": {"speech": "%s"}}\n' "$recording" | pipit submit -
