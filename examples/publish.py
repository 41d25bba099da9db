#!/usr/bin/env python3
"""Sends a prompt to a device and prints the answer. Needs paho-mqtt 2.

Usage: publish.py DEVICE PROMPT [HOST [PORT]]
"""

import json
import queue
import sys
import uuid
from typing import Any

import paho.mqtt.client as mqtt
from paho.mqtt.enums import CallbackAPIVersion


def ask(device: str, prompt: str, host: str = "127.0.0.1", port: str = "1883") -> dict[str, Any]:
    """Returns the job's result, or raises queue.Empty after two minutes."""
    job = {"id": uuid.uuid4().hex, "prompt": prompt, "max_tokens": 64}
    jobs = f"pipit/{device}/jobs"
    results: queue.Queue[dict[str, Any]] = queue.Queue()
    client = mqtt.Client(CallbackAPIVersion.VERSION2)

    # It runs again after a reconnect. That is safe: a job with a known id does not run twice.
    def send(*_: object) -> None:
        client.subscribe(f"{jobs}/{job['id']}/result", qos=1)
        client.publish(jobs, json.dumps(job), qos=1)

    client.on_connect = send
    client.on_message = lambda _client, _data, message: results.put(json.loads(message.payload))
    client.connect(host, int(port))
    client.loop_start()
    try:
        return results.get(timeout=120)
    finally:
        client.disconnect()


if __name__ == "__main__":
    if not 3 <= len(sys.argv) <= 5:
        sys.exit(__doc__)
    result = ask(*sys.argv[1:])
    if result["status"] != "done":
        sys.exit(result.get("error", {}).get("message", result["status"]))
    print(result["text"])
