# From the repository's root: docker build --file deploy/Dockerfile --tag onceflow:0.2.0 .

# Both stages are one Debian release, so the binary finds the C library and the OpenSSL that it was linked against.
FROM rust:1.95-slim-bookworm AS build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        build-essential pkg-config libssl-dev libcurl4-openssl-dev libsasl2-dev zlib1g-dev
WORKDIR /source
COPY . .
RUN cargo build --profile lto --locked --features gssapi --bin onceflow

FROM debian:bookworm-slim
# tzdata is for expressions that name a time zone. The SASL packages and `kinit`, from krb5-user, are for Kerberos.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates krb5-user libsasl2-2 libsasl2-modules-gssapi-mit libssl3 tzdata zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /var/lib/onceflow --shell /usr/sbin/nologin onceflow \
    && install -d -o 10001 -g 10001 /var/lib/onceflow
COPY --from=build /source/target/lto/onceflow /usr/local/bin/onceflow
COPY LICENSE /usr/share/doc/onceflow/
# By number, or Kubernetes cannot tell that it is not root.
USER 10001:10001
ENV ONCEFLOW_DATA_DIR=/var/lib/onceflow
VOLUME /var/lib/onceflow
WORKDIR /etc/onceflow
EXPOSE 9464
ENTRYPOINT ["onceflow"]
CMD ["run", "topology.yaml"]
