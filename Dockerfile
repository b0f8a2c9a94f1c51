FROM rust:1.95-slim-trixie AS build
# For scripts/build-dist, which trains the compiler on traffic over loopback.
RUN rustup component add llvm-tools && apt-get update && apt-get install --yes --no-install-recommends curl openssl
WORKDIR /src
# Not only src/: the build also reads config/.
COPY . .
RUN scripts/build-dist && mkdir /empty

# Has glibc, libgcc and the root certificates, and no shell.
FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /src/target/dist/retryd /usr/local/bin/retryd
# For `queue.store`. A new volume mounted here takes its owner from this folder.
COPY --from=build --chown=65532:65532 /empty /var/lib/retryd
COPY --from=build /empty /etc/retryd
# By number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
# Every command finds retryd.toml here, so `health` and `status` know the admin port.
WORKDIR /etc/retryd
EXPOSE 7380 7390
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["/usr/local/bin/retryd", "health", "--timeout", "3s"]
ENTRYPOINT ["/usr/local/bin/retryd"]
CMD ["run"]
