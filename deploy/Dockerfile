# An image with the same contents as that of deploy/build-image. From the repository's root:
#   docker build -f deploy/Dockerfile -t localhost/holdfast:0.1.0 .
FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends xfsprogs
WORKDIR /src
COPY . .
# The script holds the build flags. Only its files are used, so the tag does not matter.
RUN deploy/build-image --tag localhost/holdfast:build

FROM scratch
COPY --from=build /src/target/rootfs /
ENV PATH=/usr/local/bin
