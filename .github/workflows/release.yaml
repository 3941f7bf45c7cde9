# docs/internals/releasing.md has the variables and secrets that this needs.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: read

env:
  REGISTRY: ${{ vars.REGISTRY }}
  IMAGE_NAME: ${{ vars.IMAGE_NAME || github.repository }}
  CHART_PATH: ${{ vars.CHART_PATH }}

jobs:
  names:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: deploy/release/check "$GITHUB_REF_NAME"

  check:
    needs: names
    uses: ./.github/workflows/ci.yaml

  build:
    needs: names
    strategy:
      matrix:
        arch: [amd64, arm64]
    runs-on: ubuntu-24.04
    # The image gets this system's XFS tools, and Debian's mirrors have them for both architectures.
    container: rust:1.95-bookworm
    timeout-minutes: 60
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: deploy/release/prepare "$ARCH"
      - run: deploy/release/build "$ARCH"
      - run: deploy/release/try "$ARCH"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: target/assets
          if-no-files-found: error

  publish:
    needs: [check, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          path: target/assets
          merge-multiple: true
      - run: deploy/release/package
        env:
          HOMEPAGE: ${{ github.server_url }}/${{ github.repository }}
          DOWNLOAD_URL: ${{ github.server_url }}/${{ github.repository }}/releases/download/${{ github.ref_name }}
      - run: deploy/release/push
        env:
          REGISTRY_USERNAME: ${{ vars.REGISTRY_USERNAME || github.actor }}
          # GitHub's own token only where the repository says that the registry is GitHub's.
          REGISTRY_PASSWORD: ${{ vars.REGISTRY_IS_GITHUB == 'true' && github.token || secrets.REGISTRY_PASSWORD }}
      - run: deploy/release/publish
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
