# The service's image.
#   docker build --network host --tag faraday .    builds it from source
#   deploy/build-image BINARY NAME                 makes it from a Linux binary that is already built

FROM debian:bookworm-slim AS runtime
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --user-group --home-dir /data --create-home --skel /dev/null faraday
LABEL app.kubernetes.io/managed-by=faraday
USER 65532:65532
ENV HOME=/data
WORKDIR /data
EXPOSE 8080
ENTRYPOINT ["faraday"]
CMD ["serve", "--listen", "0.0.0.0:8080"]

# Its context is a folder that holds only the binary. It names no file, because a builder without BuildKit also
# runs this stage on its way to the last one, in a context that has no binary.
FROM runtime AS prebuilt
COPY . /usr/local/bin/

# Debian keeps a current Rust under these names. Cargo checks it against the package's rust-version.
FROM debian:bookworm-slim AS toolchain
RUN apt-get update \
    && apt-get install --yes --no-install-recommends rustc-web cargo-web gcc libc6-dev ca-certificates \
    && rm -rf /var/lib/apt/lists/*
# Debian's cargo does not read SSL_CERT_FILE, which a base image behind a proxy may set.
ENV CARGO_HTTP_CAINFO=${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}
WORKDIR /source

FROM toolchain AS build
COPY . .
RUN cargo build --release --locked && mv target/release/faraday /faraday && rm -rf target

FROM runtime
COPY --from=build /faraday /usr/local/bin/faraday
