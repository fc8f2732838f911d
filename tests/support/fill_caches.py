"""Compile the kernels and download Kafka's jars once, so that parallel test processes do not race to."""

from contextlib import suppress

from stream_coreset.errors import NeedsOperator
from stream_coreset.kafka.jars import resolve_jar_directory
from stream_coreset.settings import Settings
from stream_coreset.summary.warmup import compile_kernels

if __name__ == "__main__":
    with suppress(NeedsOperator):  # The Kafka tests report a missing Maven themselves.
        resolve_jar_directory()
    compile_kernels()
    compile_kernels(Settings.from_arguments(3, metric="cosine"))
