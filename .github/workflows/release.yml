name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  build:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      VERSION: ${{ github.ref_name }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-go@v7
        with:
          go-version-file: go.mod
          # What is published is built from source alone.
          cache: false
      - run: make dist
      - run: tar -xzf "dist/etcdconform-$VERSION-linux-amd64.tar.gz" -C "$RUNNER_TEMP" --strip-components 1
      - name: The archive's own program passes the gate
        uses: ./.github/actions/gate
        with:
          etcd: embedded
          program: ${{ runner.temp }}/etcdconform
      - uses: actions/upload-artifact@v7
        with:
          name: dist
          path: dist

  publish:
    needs: [ci, build]
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: dist
          path: dist
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
