FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin cachegate && strip target/release/cachegate

# glibc, libgcc and root certificates; no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/cachegate /usr/local/bin/cachegate
# By number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
EXPOSE 50051 9464
ENTRYPOINT ["/usr/local/bin/cachegate"]
CMD ["serve", "--config", "/etc/cachegate/cachegate.yaml"]
