#!/usr/bin/env bash
# Builds release archives and their SHA256SUMS in dist/, for the given OS/ARCH pairs.
# VERSION names the release; the default is what git describes.
set -euo pipefail
cd "$(dirname "$0")/.."

version=${VERSION:-$(git describe --tags --always --dirty)}

exit_with_error() {
  echo "dist: $1" >&2
  exit 2
}
[ $# -gt 0 ] || exit_with_error "usage: dist.sh OS/ARCH..."
[[ $version =~ ^[0-9A-Za-z][0-9A-Za-z.+_-]*$ ]] || exit_with_error "the version '$version' cannot be part of a file name"
for platform; do
  [[ $platform =~ ^((linux|darwin)/(amd64|arm64)|windows/amd64)$ ]] ||
    exit_with_error "'$platform' is not linux or darwin with /amd64 or /arm64, or windows/amd64"
  [[ $platform != windows/* ]] || command -v zip >/dev/null || exit_with_error "the Windows archives need zip"
done

staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
mkdir "$staging/archives"

for platform; do
  os=${platform%/*} arch=${platform#*/}
  name=etcdconform-$version-$os-$arch
  echo "dist: building $name"
  mkdir "$staging/$name"
  CGO_ENABLED=0 GOOS=$os GOARCH=$arch go build -trimpath -o "$staging/$name/" \
    -ldflags "-s -w -X github.com/etcdconform/etcdconform/runner/internal/cli.releaseVersion=$version" ./runner/cmd/etcdconform
  cp -R LICENSE ./*.md docs "$staging/$name/"
  if [ "$os" = windows ]; then
    (cd "$staging" && zip -qr "archives/$name.zip" "$name")
  else
    tar -C "$staging" -czf "$staging/archives/$name.tar.gz" "$name"
  fi
  rm -r "${staging:?}/$name"
done

checksum=(sha256sum)
command -v sha256sum >/dev/null || checksum=(shasum -a 256)
(cd "$staging/archives" && "${checksum[@]}" etcdconform-* >SHA256SUMS)

# Only now, so that a failed build leaves the last archives with their own checksums.
mkdir -p dist
rm -f dist/etcdconform-*.tar.gz dist/etcdconform-*.zip
mv "$staging"/archives/* dist/
cat dist/SHA256SUMS
