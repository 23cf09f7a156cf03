#!/bin/sh
# Usage: need.sh PACKAGE...   Installs those of the Debian packages that are missing.
set -eu

if ! command -v apt-get >/dev/null; then
  echo "This system has no apt, so nothing is installed for you. If the next step fails, install" >&2
  echo "your system's equivalents of these Debian packages: $*" >&2
  exit 0
fi

missing=
for package in "$@"; do
  dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
    missing="$missing $package"
done
[ -n "$missing" ] || exit 0

sudo=
[ "$(id -u)" = 0 ] || sudo=sudo
echo "Installing with ${sudo:+sudo }apt-get:$missing"
$sudo apt-get update -qq
# shellcheck disable=SC2086
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
