# The image for the static pod. From the top of the checkout:
#   docker build -f packaging/Dockerfile -t channels .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN make dist && install -D target/dist/channels-*-linux-*64 /image/usr/bin/channels \
    && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt \
    && install -d -m 1777 /image/tmp

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/bin
USER 65532:65532
ENTRYPOINT ["/usr/bin/channels"]
