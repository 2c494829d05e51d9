#!/bin/sh
# Usage: install.sh BINARY PREFIX [DESTDIR]. Installs the binary, the units, the man pages and the completions.
# If BINARY is for another architecture, GENERATOR names one that runs here, to write the pages and completions.
set -eu
umask 022
binary=$1 prefix=$2 root=${3:-}$2 generator=${GENERATOR:-$1}

# Writes a command's output to a path under the prefix.
put() {
    path=$root/$1
    shift
    mkdir -p "$(dirname "$path")"
    "$@" > "$path"
}

mkdir -p "$root/bin" "$root/share/man/man1"
install -m 755 "$binary" "$root/bin/channels"
"$generator" man "$root/share/man/man1"
for unit in channels.service channels-files.service; do
    put "lib/systemd/system/$unit" sed "s|/usr/bin/channels|$prefix/bin/channels|" "$(dirname "$0")/$unit"
done
put share/bash-completion/completions/channels "$generator" completion bash
put share/fish/vendor_completions.d/channels.fish "$generator" completion fish
# Debian's zsh reads site-functions only under /usr/local.
case $prefix in /usr) zsh=vendor-completions ;; *) zsh=site-functions ;; esac
put "share/zsh/$zsh/_channels" "$generator" completion zsh
