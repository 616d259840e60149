# From the repository's root: docker build -f deploy/Dockerfile -t tallyard:latest .
FROM python:3.11-slim AS base
# Kernels compiled for the builder's own processor would be compiled again on any other.
ENV PATH=/opt/tallyard/bin:$PATH \
    NUMBA_CACHE_DIR=/var/cache/tallyard \
    NUMBA_CPU_NAME=generic

FROM base AS build
# faust-streaming has no wheel for aarch64, so pip compiles it there.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev
WORKDIR /source
COPY pyproject.toml README.md ./
COPY examples examples
COPY schemas schemas
COPY streams streams
RUN python -m venv /opt/tallyard
RUN pip install --no-cache-dir .
RUN python -c "from tallyard.placement import warm_up; warm_up()"

FROM base
COPY --from=build /opt/tallyard /opt/tallyard
# Numba uses a cache only where it could also write.
COPY --from=build --chown=10001:10001 /var/cache/tallyard /var/cache/tallyard
USER 10001:10001
EXPOSE 6066 8066
ENTRYPOINT ["tallyard"]
CMD ["worker"]
