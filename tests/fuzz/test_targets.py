from contextlib import suppress

import msgpack
import pytest

from stream_coreset.errors import CoresetError
from stream_coreset.storage.snapshots import SnapshotCollector
from tests.fuzz.mutation import Mutator
from tests.fuzz.targets import TARGETS

CHECKSUMMED_TARGETS = ("summary", "checkpoint", "snapshot")


@pytest.mark.parametrize("name", TARGETS)
def test_a_decoder_accepts_valid_input_and_raises_only_our_errors_on_mutated_input(name):
    target, mutator, errors = TARGETS[name], Mutator(0), []
    seeds = target.build_seeds()
    for seed in seeds:
        target.run(seed)
    mutant_count = 80 if name in CHECKSUMMED_TARGETS else 8 * len(seeds)
    for index in range(mutant_count):
        try:
            target.run(mutator.mutate_bytes(seeds[index % len(seeds)]))
        except CoresetError as error:
            errors.append(str(error))
    # Mutants must get past the checksums, or they test no decoder.
    assert sum("checksum" in error for error in errors) <= mutant_count / 4


def test_a_mutated_snapshot_still_matches_its_manifests():
    (seed,), mutator, match_count = TARGETS["snapshot"].build_seeds(), Mutator(0), 0
    for _ in range(50):
        collector, mutant = SnapshotCollector(), mutator.mutate_bytes(seed)
        with suppress(CoresetError, ValueError, TypeError):
            snapshots = [collector.add_record(key, value) for key, value in msgpack.unpackb(mutant)]
            match_count += mutant != seed and sum(map(bool, snapshots)) == 2
    assert match_count >= 20
