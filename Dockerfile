ARG BUILD_IMAGE=rust:1.95-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM $BUILD_IMAGE AS build
COPY . /source
RUN cargo install --locked --path /source --root /built

FROM $BASE_IMAGE
RUN useradd --system --create-home --home-dir /var/lib/wattpack wattpack
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /built/bin/wattpack /usr/local/bin/
USER wattpack
WORKDIR /var/lib/wattpack
VOLUME /var/lib/wattpack
EXPOSE 7750
ENTRYPOINT ["wattpack"]
CMD ["serve", "--listen", "0.0.0.0:7750"]
