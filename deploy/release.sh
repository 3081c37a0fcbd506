#!/usr/bin/env bash
# Builds the release files into a folder, by default target/packages.
# Usage: deploy/release.sh [FOLDER]
# It needs Rust, git, and Debian's debhelper and jq. PROGRAM names a program to pack instead of building one.
set -euo pipefail
umask 022
root=$(realpath "$(dirname "$0")/..")
out=$(realpath --canonicalize-missing "${1:-$root/target/packages}")
program=${PROGRAM:+$(realpath "$PROGRAM")}
cd "$root"

if [ -z "$program" ]; then
    program=$(cargo build --profile dist --locked --message-format json-render-diagnostics | jq --raw-output '.executable // empty')
fi
version=$("$program" --version | cut -d ' ' -f 2)
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct)}
export SOURCE_DATE_EPOCH
work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT
tree=$work/unstrand-$version
files=$work/files

# The notices of every crate within the program, and of the two scripts that it serves.
licences() {
    local crates crate folder
    crates=$(cargo tree --locked --package unstrand --edges normal,no-proc-macro --prefix none --format '{p}' | cut -d ' ' -f 1,2)
    {
        cargo metadata --locked --format-version 1 --filter-platform host-tuple | jq --raw-output --arg crates "$crates" '
            .packages[] | select(.source) | "\(.name) v\(.version)" as $crate | select($crates | split("\n") | index($crate))
            | ["\($crate), under \(.license)", (.manifest_path | rtrimstr("/Cargo.toml"))] | @tsv'
        printf '%s\t%s\n' 'Apache ECharts' src/charts/echarts Idiomorph src/console/idiomorph
    } | while IFS=$'\t' read -r crate folder; do
        printf '\n======== %s\n\n' "$crate"
        find "$folder" -type f -iregex '.*/\(licen[cs]e\|copying\|notice\)[^/]*' -not -name '*.rs' -print0 |
            sort --zero-terminated | xargs --null --no-run-if-empty cat
    done
}

# As under /usr/local, or in the package.
lay_out() {
    local share=$tree/share unit
    install -D "$program" "$tree/bin/unstrand"
    strip "$tree/bin/unstrand"
    for unit in unstrand unstrand-agent; do
        install -D --mode 644 "deploy/systemd/$unit.service" "$tree/lib/systemd/system/$unit.service"
        install -D --mode 644 "deploy/systemd/$unit.default" "$tree/etc/default/$unit"
    done
    install -D --mode 644 deploy/systemd/unstrand.sysusers "$tree/lib/sysusers.d/unstrand.conf"
    mkdir -p "$tree/etc/unstrand" "$share"/{unstrand,doc/unstrand,bash-completion/completions,zsh/vendor-completions,fish/vendor_completions.d}
    "$program" completions bash >"$share/bash-completion/completions/unstrand"
    "$program" completions zsh >"$share/zsh/vendor-completions/_unstrand"
    "$program" completions fish >"$share/fish/vendor_completions.d/unstrand.fish"
    "$program" man "$share/man/man1" >/dev/null
    "$program" policy export "$share/unstrand/policies" >/dev/null
    cp -r deploy/{sites,monitoring,acting.yaml,simulated.yaml} profiles "$share/unstrand"
    cp -r README.md CONTRIBUTING.md SECURITY.md docs "$share/doc/unstrand"
    licences >"$share/doc/unstrand/third-party-licences.txt"
}

# Usage: archive FILE PARENT FOLDER
archive() {
    tar --create --gzip --sort name --owner 0 --group 0 --numeric-owner --mtime "@$SOURCE_DATE_EPOCH" --file "$1" -C "$2" "$3"
}

debian_package() {
    cp -r deploy/debian "$tree"
    cp deploy/systemd/unstrand.sysusers "$tree/debian"
    printf 'unstrand (%s) stable; urgency=medium\n\n  * Release %s.\n\n -- %s  %s\n' "$version" "$version" \
        "$(sed -n 's/^Maintainer: //p' deploy/debian/control)" "$(date --utc --rfc-email --date "@$SOURCE_DATE_EPOCH")" \
        >"$tree/debian/changelog"
    (cd "$tree" && DEB_BUILD_OPTIONS=noautodbgsym dpkg-buildpackage --build=binary --no-sign >&2)
    mv "$work"/*.deb "$files"
}

mkdir -p "$files" "$out"
lay_out
cp LICENSE "$tree"
archive "$files/unstrand-$version-$(uname --machine)-linux.tar.gz" "$work" "unstrand-$version"
debian_package
archive "$files/unstrand-chart-$version.tgz" deploy/helm unstrand
cp deploy/Containerfile "$files"
(cd "$files" && sha256sum -- * >"$work/SHA256SUMS")
cp "$files"/* "$work/SHA256SUMS" "$out"
cut -d ' ' -f 3 "$work/SHA256SUMS" | while read -r file; do echo "$out/$file"; done
