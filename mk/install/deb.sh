#!/bin/sh
# Makes a Debian package of the files installed under ROOT/usr. Usage: deb.sh ROOT VERSION OUTPUT_FOLDER
set -eu
root=$(realpath "$1")
command -v dpkg-shlibdeps >/dev/null || { echo "make deb needs the package dpkg-dev" >&2; exit 1; }

# dpkg-shlibdeps insists on a source tree. The plug-ins are left out, so that neither CUDA nor MPI is required.
source=$(mktemp -d)
trap 'rm -rf "$source"' EXIT
mkdir "$source/debian"
: >"$source/debian/control"
depends=$(cd "$source" && dpkg-shlibdeps -O "$root/usr/bin/stoker" "$root/usr/lib/libstoker.so.$2")

gzip -9n "$root/usr/share/man/man1/stoker.1"
mv "$root/usr/share/doc/stoker/LICENSE" "$root/usr/share/doc/stoker/copyright"
mv "$root/usr/share/zsh/site-functions" "$root/usr/share/zsh/vendor-completions"
size=$(du -sk "$root" | cut -f1)
install -d -m 755 "$root" "$root/DEBIAN"
echo 'activate-noawait ldconfig' >"$root/DEBIAN/triggers"
cat >"$root/DEBIAN/control" <<CONTROL
Package: stoker
Version: $2
Architecture: $(dpkg --print-architecture)
Maintainer: ${DEB_MAINTAINER:-stoker maintainers}
Installed-Size: $size
Depends: ${depends#*=}, ca-certificates
Suggests: openmpi-bin, libnccl2
Section: science
Priority: optional
Description: chat console and server on an LLM inference engine
 It runs language models on an NVIDIA GPU or on the CPU, and serves the OpenAI
 API. The package holds the program, and libstoker with its header.
CONTROL
dpkg-deb --root-owner-group --build "$root" "$3"
