#!/bin/sh
# Usage: install.sh BINARY PREFIX [DESTDIR]. Installs the binary, the unit, the man pages and the completions.
set -eu
umask 022
binary=$1 prefix=$2 root=${3:-}$2

# Writes a command's output to a path under the prefix.
put() {
    path=$root/$1
    shift
    mkdir -p "$(dirname "$path")"
    "$@" > "$path"
}

mkdir -p "$root/bin" "$root/share/man/man1"
install -m 755 "$binary" "$root/bin/channels"
"$binary" man "$root/share/man/man1"
put lib/systemd/system/channels.service sed "s|=/usr/bin/channels|=$prefix/bin/channels|" "$(dirname "$0")/channels.service"
put share/bash-completion/completions/channels "$binary" completion bash
put share/fish/vendor_completions.d/channels.fish "$binary" completion fish
# Debian's zsh reads site-functions only under /usr/local.
case $prefix in /usr) zsh=vendor-completions ;; *) zsh=site-functions ;; esac
put "share/zsh/$zsh/_channels" "$binary" completion zsh
