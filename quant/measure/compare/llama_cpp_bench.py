#!/usr/bin/env python3
"""Times the llama.cpp inside llama-cpp-python, which ships no llama-bench.

Give compare this file as a peer's path. It takes the flags of llama-bench and of
llama-batched-bench that compare uses, and times nothing but the C library's decode call.
"""

import argparse
import json
import random
import sys
import time

import llama_cpp as lib

BATCH = 2048  # llama-bench's default
CACHE_TYPES = {"f16": lib.GGML_TYPE_F16, "q8_0": lib.GGML_TYPE_Q8_0}


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("-m", required=True)
    parser.add_argument("-o", choices=["json"])
    for flag in ("-ctk", "-ctv"):
        parser.add_argument(flag, choices=CACHE_TYPES, default="f16")
    for flags in ("-p", "-n -ntg", "-d -npp", "-fa", "-ngl", "-c"):
        parser.add_argument(*flags.split(), type=int, default=0)
    for flag in ("-t", "-r", "-npl"):
        parser.add_argument(flag, type=int, default=1)
    return parser.parse_args()


class Engine:
    def __init__(self, a: argparse.Namespace) -> None:
        lib.llama_backend_init()
        print(lib.llama_print_system_info().decode(), file=sys.stderr)
        model = lib.llama_model_load_from_file(a.m.encode(), lib.llama_model_default_params())
        if not model:
            sys.exit(f"cannot load {a.m}")
        params = lib.llama_context_default_params()
        params.n_ctx, params.n_seq_max, params.n_batch = a.npl * (a.d + a.p + a.n), a.npl, BATCH
        params.n_threads = params.n_threads_batch = a.t
        params.flash_attn_type, params.type_k, params.type_v = a.fa, CACHE_TYPES[a.ctk], CACHE_TYPES[a.ctv]
        self.context = lib.llama_init_from_model(model, params)
        self.vocab = lib.llama_vocab_n_tokens(lib.llama_model_get_vocab(model))
        self.batch = lib.llama_batch_init(BATCH, 0, 1)

    def decode(self, places: list[tuple[int, int]], outputs: int) -> float:
        """Runs a random token at each (sequence, position), with logits for the last few. Returns seconds."""
        b = self.batch
        b.n_tokens = len(places)
        for i, (sequence, position) in enumerate(places):
            b.token[i], b.pos[i], b.logits[i] = random.randrange(self.vocab), position, i >= len(places) - outputs
            b.n_seq_id[i], b.seq_id[i][0] = 1, sequence
        start = time.perf_counter()
        if lib.llama_decode(self.context, b) != 0:
            sys.exit("llama_decode failed")
        lib.llama_synchronize(self.context)
        return time.perf_counter() - start

    def fill(self, sequence: int, positions: range) -> float:
        chunks = (positions[i : i + BATCH] for i in range(0, len(positions), BATCH))
        return sum(self.decode([(sequence, p) for p in chunk], 1) for chunk in chunks)

    def truncate(self, length: int) -> None:
        memory = lib.llama_get_memory(self.context)
        if length == 0:  # all that a recurrent model allows
            lib.llama_memory_clear(memory, False)
        else:
            lib.llama_memory_seq_rm(memory, -1, length, -1)


def main() -> None:
    a = arguments()
    engine = Engine(a)
    engine.fill(0, range(min(a.p, 512) or 1))  # warm-up
    engine.truncate(0)
    for sequence in range(a.npl):
        engine.fill(sequence, range(a.d))
    rates = []
    for _ in range(a.r):
        engine.truncate(a.d)
        seconds = engine.fill(0, range(a.d, a.d + a.p))
        for position in range(a.d + a.p, a.d + a.p + a.n):
            seconds += engine.decode([(sequence, position) for sequence in range(a.npl)], a.npl)
        rates.append((a.p + a.n * a.npl) / seconds)
    print(json.dumps([{"samples_ts": rates}]) if a.o else f"| S_TG t/s |\n| {rates[-1]} |")


if __name__ == "__main__":
    main()
