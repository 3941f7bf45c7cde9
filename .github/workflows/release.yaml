# docs/internals/releasing.md has the variables and secrets that this needs.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  REGISTRY: ${{ vars.REGISTRY }}

jobs:
  names:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.version.outputs.version }}
      image: ${{ steps.image.outputs.image }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Check that the versions agree
        id: version
        run: |
          version=${GITHUB_REF_NAME#v}
          expect() { # FILE LINE
            grep -qxF "$2" "$1" || { echo "::error file=$1::The tag is $GITHUB_REF_NAME, and $1 lacks: $2"; exit 1; }
          }
          expect Cargo.toml "version = \"$version\""
          expect deploy/chart/Chart.yaml "version: $version"
          expect deploy/chart/Chart.yaml "appVersion: \"$version\""
          echo "version=$version" >>"$GITHUB_OUTPUT"
      - name: Name the image
        id: image
        env:
          IMAGE_NAME: ${{ vars.IMAGE_NAME || github.repository }}
        run: |
          [ -n "$REGISTRY" ] || { echo "::error::Set the repository variable REGISTRY to a registry's host"; exit 1; }
          echo "image=$REGISTRY/${IMAGE_NAME,,}" >>"$GITHUB_OUTPUT"

  check:
    needs: names
    uses: ./.github/workflows/ci.yaml

  build:
    needs: names
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      ARCH: ${{ matrix.arch }}
      IMAGE: ${{ needs.names.outputs.image }}
      VERSION: ${{ needs.names.outputs.version }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install Rust and the XFS tools
        run: |
          rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$rust" --profile minimal --no-self-update
          echo "RUSTUP_TOOLCHAIN=$rust" >>"$GITHUB_ENV"
          sudo apt-get update -qq
          sudo apt-get install -y -qq --no-install-recommends xfsprogs
      - name: Build the image and the plugin
        run: |
          deploy/build-image --tag "$IMAGE:$VERSION" --output "target/assets/holdfast-image-$VERSION-linux-$ARCH.tar"
          target/dist/kubectl-holdfast --help
          tar -czf "target/assets/kubectl-holdfast-$VERSION-linux-$ARCH.tar.gz" --owner=0 --group=0 \
            LICENSE -C target/dist kubectl-holdfast
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: target/assets
          if-no-files-found: error

  publish:
    needs: [names, check, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
      packages: write
    env:
      IMAGE: ${{ needs.names.outputs.image }}
      VERSION: ${{ needs.names.outputs.version }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          path: target/assets
          merge-multiple: true
      - name: Package the chart and the manifest
        run: |
          sed -i "s|^  repository: localhost/holdfast\$|  repository: $IMAGE|" deploy/chart/values.yaml
          cp LICENSE deploy/chart
          helm package deploy/chart --destination target/assets
          cd target/assets
          helm template holdfast "holdfast-$VERSION.tgz" >holdfast.yaml
          grep -F "image: \"$IMAGE:$VERSION\"" holdfast.yaml
          sums=$(sha256sum -- *)
          echo "$sums" >SHA256SUMS
      - name: Push the images and their index
        env:
          USERNAME: ${{ vars.REGISTRY_USERNAME || github.actor }}
          # GitHub's own token only where the repository says that the registry is GitHub's.
          PASSWORD: ${{ vars.REGISTRY_IS_GITHUB == 'true' && github.token || secrets.REGISTRY_PASSWORD }}
        run: |
          docker login --username "$USERNAME" --password-stdin "$REGISTRY" <<<"$PASSWORD"
          for arch in amd64 arm64; do
            skopeo copy "oci-archive:target/assets/holdfast-image-$VERSION-linux-$arch.tar" \
              "docker://$IMAGE:$VERSION-$arch"
          done
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
      - name: Make the release
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
        run: |
          options=(--verify-tag --generate-notes --title "Holdfast $VERSION")
          [[ $VERSION != *-* ]] || options+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" "${options[@]}" target/assets/*
