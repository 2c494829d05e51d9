#!/bin/sh
# protokube runs this in place of kOps' channels. That one is no fallback: it ignores holds, rollbacks and signatures.
set -eu
binary=@BINARY@
if [ ! -x "$binary" ]; then
    echo "channels has not been downloaded yet: see journalctl -u channels-fetch" >&2
    exit 1
fi

flag_of_protokube() {
    tr '\0' '\n' < "/proc/$PPID/cmdline" | sed -n "s/^--$1=//p" | paste -s -d , -
}

# protokube labels its Node only afterwards, but kops-controller needs the labels to become healthy.
CHANNELS_NODE_NAME=$(flag_of_protokube node-name)
CHANNELS_NODE_LABELS=${CHANNELS_NODE_NAME:+@LABEL@,${CHANNELS_NODE_LABELS:-}}
export CHANNELS_NODE_NAME CHANNELS_NODE_LABELS
