# Gives kOps' static pod our image.
set -eu
image='@IMAGE@'
manifest=/etc/kubernetes/manifests/kops-channels.manifest
# Before kOps 1.36 there is no such pod.
[ -f "$manifest" ] || exit 0
# The kubelet ignores files whose names start with a dot.
draft=$(mktemp "${manifest%/*}/.channels.XXXXXX")
trap 'rm -f "$draft"' EXIT
sed "s|^\([ -]*image:\) .*|\1 $image|" "$manifest" > "$draft"
[ "$(cat "$draft")" = "$(cat "$manifest")" ] || mv "$draft" "$manifest"
