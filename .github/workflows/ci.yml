name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    name: ${{ matrix.name }}
    runs-on: ubuntu-latest
    timeout-minutes: 50
    container:
      image: python:3.11-bookworm
      # The tests make PID and network namespaces, and run gVisor.
      options: --privileged --init --shm-size=2g
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: lint and tests
            run: scripts/lint && scripts/test && scripts/test-hosts
          - name: makers' runtimes
            run: scripts/test-runtimes
          - name: oldest and newest Python
            run: scripts/test-pythons
    steps:
      - uses: actions/checkout@v4
      - name: Install the system's packages
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          apt-get update -qq
          apt-get install -qq --yes --no-install-recommends nodejs npm
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: ${{ matrix.run }}
