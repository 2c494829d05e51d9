#!/bin/sh
# Usage: image.sh BINARY ARCH TAG ARCHIVE. Writes an OCI image of a static binary, with this machine's CA certificates.
set -eu
umask 022
binary=$1 arch=$2 tag=$3 archive=$4
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

install -D -m 755 "$binary" "$work/root/usr/bin/channels"
install -D -m 644 "${CA_BUNDLE:-/etc/ssl/certs/ca-certificates.crt}" "$work/root/etc/ssl/certs/ca-certificates.crt"

image=$work/layout:$tag
umoci init --layout "$work/layout"
umoci new --image "$image"
umoci insert --rootless --image "$image" "$work/root" /
umoci config --image "$image" --os linux --architecture "$arch" \
    --config.user 65532:65532 --config.env PATH=/usr/bin --config.entrypoint /usr/bin/channels
umoci gc --layout "$work/layout"
tar -C "$work/layout" -cf "$archive" oci-layout index.json blobs
