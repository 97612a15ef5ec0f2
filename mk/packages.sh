#!/bin/sh
# Installs the system packages that are missing for `build`, `test` or `fuzz`. Without apt, lists them.
set -eu

missing=
need_command() { command -v "$1" >/dev/null 2>&1 || missing="$missing $2"; }
need_library() { pkg-config --exists "$1" 2>/dev/null || missing="$missing $2"; }

need_command "${CC:-cc}" gcc
need_command pkg-config pkg-config
[ -e /usr/include/stdio.h ] || missing="$missing libc6-dev"
[ -d /etc/ssl/certs ] || missing="$missing ca-certificates"
need_library jansson libjansson-dev
need_library libpcre2-8 libpcre2-dev
need_library libutf8proc libutf8proc-dev
need_library libevent_extra libevent-dev
need_library libcurl libcurl4-openssl-dev
need_library libcrypto libssl-dev
need_library expat libexpat1-dev
need_library ncursesw libncurses-dev
need_library readline libreadline-dev
need_library md4c libmd4c-dev
need_library libpng libpng-dev
need_library libjpeg libjpeg-dev
need_library libwebpdemux libwebp-dev
if [ "$1" = fuzz ]; then
    need_command clang clang
    [ -d "$(clang --print-runtime-dir 2>/dev/null)" ] || missing="$missing libclang-rt-dev"
fi
if [ "$1" != build ]; then
    need_library cmocka libcmocka-dev
    need_command clang-format clang-format
    need_command clang-tidy clang-tidy
    need_command tmux tmux
    need_command zsh zsh
    need_command fish fish
    need_library mpi-c libopenmpi-dev
    need_command ip iproute2
    python3 -c 'import ensurepip' 2>/dev/null || missing="$missing python3-venv"
fi
[ -n "$missing" ] || exit 0

if ! command -v apt-get >/dev/null 2>&1; then
    echo "Install your system's equivalents of these Debian packages, then run make again:$missing" >&2
    exit 1
fi
as_root=
[ "$(id -u)" = 0 ] || as_root=sudo
echo "Installing missing packages: ${as_root:+sudo }apt-get install$missing" >&2
$as_root apt-get update -qq
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
