FROM docker.io/library/rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --features all-drivers --root /usr/local

FROM docker.io/library/debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /usr/local/bin/queuelab /usr/local/bin/
USER 65532
WORKDIR /results
ENTRYPOINT ["queuelab"]
