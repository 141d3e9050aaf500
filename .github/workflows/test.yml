name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  CARGO_INCREMENTAL: "0"
  CARGO_TERM_COLOR: always

jobs:
  test:
    name: Checks and tests
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          # The checks against release 1 need its commit.
          fetch-depth: 0
          persist-credentials: false
      # scripts/test installs actionlint and cargo-deny with it.
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install 1.95 --profile default && rustup default 1.95
      - run: scripts/test

  features:
    name: Each feature alone
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      # SQL Server's integrated authentication generates its bindings to Kerberos.
      - run: sudo apt-get update && sudo apt-get install --yes libkrb5-dev libclang-dev
      - run: scripts/check-features

  containers:
    name: Postgres and SQL Server containers
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          # The checks against release 1 need its commit.
          fetch-depth: 0
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: scripts/test --containers
        env:
          # The repository's owner accepts Microsoft's licence by setting this variable to "yes".
          ONCEWARD_TEST_ACCEPT_MSSQL_EULA: ${{ vars.ACCEPT_MSSQL_EULA }}

  packages:
    name: Packages, on the oldest supported Rust
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - run: rustup toolchain install 1.94 --profile minimal && rustup default 1.94
      - run: scripts/check-packages
