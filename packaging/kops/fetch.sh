# Downloads the binary, and tries until it has it: from kOps 1.35 on, nothing runs a failed hook again.
url='@URL@'
sum='@SUM@'
binary=@BINARY@

has_sum() {
    [ -f "$1" ] && [ "$(sha256sum < "$1")" = "$sum  -" ]
}

download() {
    mkdir -p "${binary%/*}" || return
    curl --fail --silent --show-error --location --globoff --compressed --connect-timeout 20 \
        --speed-limit 1024 --speed-time 30 --max-filesize 268435456 --output "$binary.new" "$url" || return
    if ! has_sum "$binary.new"; then
        echo "the file at the URL does not have the SHA-256 $sum" >&2
        return 1
    fi
    chmod 755 "$binary.new" && mv "$binary.new" "$binary"
}

pause=1
until has_sum "$binary" || download; do
    rm -f "$binary.new"
    echo "channels could not be downloaded, so this node applies no addons. Trying again in $pause s" >&2
    sleep "$pause"
    pause=$((pause < 30 ? pause * 2 : 60))
done
echo "channels is at $binary"
