# From the repository's root: docker build -f deploy/Dockerfile -t egressjail .
FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin egressjail

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 10001 -g 10001 -m 700 /var/lib/egressjail \
    && install -d -o 10001 -g 10001 /work
COPY --from=build /source/target/release/egressjail /usr/local/bin/
USER 10001:10001
# The state folder is below it: the record, pushes that are being judged, and a CA unless one is supplied.
ENV HOME=/var/lib/egressjail
WORKDIR /work
EXPOSE 3128 9090
ENTRYPOINT ["egressjail", "serve"]
CMD ["--listen", "0.0.0.0:3128", "--admin", "0.0.0.0:9090", "--log", "-"]
