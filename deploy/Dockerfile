# From the top of the repository: docker build --file deploy/Dockerfile --tag deltatap .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --package deltatap && cp target/release/deltatap /deltatap

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 deltatap \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/deltatap --shell /usr/sbin/nologin deltatap \
    && install --directory --owner deltatap --group deltatap /var/lib/deltatap
COPY --from=build /deltatap /usr/local/bin/deltatap
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /var/lib/deltatap
# Large batches spill here. With a read-only root, mount a disk on it.
ENV TMPDIR=/var/tmp
ENTRYPOINT ["deltatap"]
CMD ["run", "/etc/deltatap"]
