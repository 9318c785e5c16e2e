name: nightly

on:
  schedule:
    - cron: "23 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  gate:
    strategy:
      fail-fast: false
      matrix:
        etcd: ["3.5", "3.6", "3.7"]
    uses: ./.github/workflows/gate.yml
    with:
      etcd: ${{ matrix.etcd }}
      report: etcd-${{ matrix.etcd }}
      args: --member-env=ETCD_VERIFY=all

  detect:
    name: each listed defect is caught
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-go@v7
        with:
          go-version-file: go.mod
      - run: make detect
