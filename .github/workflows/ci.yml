name: ci

on:
  pull_request:
  push:
    branches: [main]
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-go@v7
        with:
          go-version-file: go.mod
      - uses: actions/cache@v6
        with:
          path: ~/.cache/etcdconform
          key: etcd-binaries-${{ runner.os }}-${{ hashFiles('go.mod', 'fixtures/**', 'framework/binaries/recipe.go') }}
          restore-keys: etcd-binaries-${{ runner.os }}-
      - run: .ci/run

  conformance:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/gate
        with:
          etcd: embedded

  platforms:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-latest, windows-latest, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-go@v7
        with:
          go-version-file: go.mod
          cache: false
      - uses: ./.github/actions/gate
        with:
          etcd: embedded
          profile: smoke
          artifact: smoke-${{ matrix.runner }}

  actions:
    name: the actions, as another repository would use them
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - id: cluster
        uses: ./.github/actions/cluster
        with:
          tools: true
      - run: etcdconform fault kill m2 && etcdconform fault start m2 && etcdctl endpoint health
      - uses: ./.github/actions/gate
        with:
          etcd: ""
          profile: smoke
          artifact: endpoints-report
          args: |
            --endpoints=${{ steps.cluster.outputs.endpoints }}
            --cacert=${{ steps.cluster.outputs.cacert }}
            --cert=${{ steps.cluster.outputs.cert }}
            --key=${{ steps.cluster.outputs.key }}
