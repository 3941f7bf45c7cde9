name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: .ci/run

  upgrade:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # The old release is built from the history.
          fetch-depth: 0
      - uses: actions/cache@v4
        with:
          path: ~/.cache/holdfast/d24b753
          key: old-release-d24b753-${{ runner.arch }}
      - run: integration/upgrade

  install:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # The earlier chart is taken from the history.
          fetch-depth: 0
      - run: integration/install
