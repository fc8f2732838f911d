# Build from the repository's root: docker build -f deploy/Dockerfile -t stream-coreset .
FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY stream_coreset stream_coreset
RUN python -m venv /opt/stream-coreset && /opt/stream-coreset/bin/pip install --no-cache-dir ".[avro,msk,protobuf]"

FROM python:3.11-slim-bookworm
COPY --from=build /opt/stream-coreset /opt/stream-coreset
# The cache stays writable: on another kind of CPU than the builder's, the kernels compile once more.
ENV PATH=/opt/stream-coreset/bin:$PATH \
    NUMBA_CACHE_DIR=/var/cache/stream-coreset
RUN useradd --uid 10001 --create-home coreset && install -d -o coreset "$NUMBA_CACHE_DIR"
USER 10001
WORKDIR /home/coreset
RUN python -c "from stream_coreset.summary.warmup import compile_kernels; compile_kernels()"
ENTRYPOINT ["stream-coreset"]
CMD ["--help"]
