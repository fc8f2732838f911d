"""Fuzzes one decoder with atheris: python -m tests.fuzz.run TARGET SECONDS OUTPUT_DIRECTORY

The first input that fails at each source line is saved with its traceback, and the run continues.
"""

import random
import sys
import traceback
from pathlib import Path

import atheris

# Numba cannot compile instrumented bytecode, so the kernels' modules are imported first.
import stream_coreset.summary.warmup  # noqa: F401
from tests.fuzz.mutation import Mutator

with atheris.instrument_imports(include=["stream_coreset"]):
    from stream_coreset.errors import CoresetError
    from tests.fuzz.targets import TARGETS


def main(name: str, seconds: str, output_directory: str) -> None:
    target, corpus = TARGETS[name], Path(output_directory) / name
    corpus.mkdir(parents=True, exist_ok=True)
    seeds = target.build_seeds()
    for index, seed in enumerate(seeds):
        target.run(seed)
        (corpus / f"seed-{index}").write_bytes(seed)

    def run_input(data: bytes) -> None:
        try:
            target.run(data)
        except CoresetError:
            pass
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            path = corpus.with_name(f"found-{name}-{type(error).__name__}-{frame.name}-{frame.lineno}")
            if not path.exists():
                path.write_bytes(data)
                path.with_suffix(".txt").write_text(traceback.format_exc())

    def mutate_input(data: bytes, max_length: int, seed: int) -> bytes:
        rng = random.Random(seed)
        mutator = Mutator(seed, lambda raw: atheris.Mutate(raw, len(raw) + rng.choice([0, 0, 0, 8])))
        # The corpus fills with inputs that fail early, so half the mutations start from a valid one.
        return mutator.mutate_bytes(rng.choice([data, rng.choice(seeds)]))[:max_length]

    limits = [
        f"-max_total_time={seconds}",
        "-max_len=200000",
        "-timeout=10",
        f"-artifact_prefix={output_directory}/found-{name}-",
    ]
    atheris.Setup([sys.argv[0], str(corpus), "-seed=1", *limits], run_input, custom_mutator=mutate_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
