#!/bin/bash
# Usage: run.sh prosody|browser   Runs a job in a host that was not written for this library.
set -euo pipefail
cd "$(dirname "$0")/../.."

work=$(mktemp -d)
trap '[ ! -f "$work/pid" ] || kill "$(cat "$work/pid")"; rm -rf "$work" 2>/dev/null || true' EXIT

expect() { [ "$1" = "$2" ] || { echo "expected '$1', got '$2'" >&2; exit 1; }; }

# Prosody loads the module, and only then forks to become a daemon.
host_prosody() {
  spec/need.sh prosody lua-socket curl
  make -s module
  local port
  port=$(lua5.4 -e 'print((select(2, require("socket").bind("127.0.0.1", 0):getsockname())))')
  cat >"$work/config.lua" <<END
run_as_root, pidfile, data_path, log = true, "$work/pid", "$work", { info = "$work/log" }
certificates, plugin_paths = "$work", { "$PWD/spec/hosts" }
modules_enabled, modules_disabled = { "job" }, { "c2s", "s2s", "offline" }
interfaces, http_interfaces = { "127.0.0.1" }, { "127.0.0.1" }
http_ports, https_ports, http_default_host = { $port }, {}, "localhost"
VirtualHost "localhost"
END
  LUA_CPATH="$PWD/build/?.so;;" lua5.4 "$(command -v prosody)" --config "$work/config.lua" -D
  for _ in 1 2 3; do
    expect "5000050000 true" "$(curl -s --noproxy '*' --max-time 60 --retry 10 --retry-connrefused \
      "http://127.0.0.1:$port/job" || cat "$work/log")"
  done
  echo "prosody: the job is right"
}

# The flags are those of docs/platforms.md.
# shellcheck disable=SC2086
host_browser() {
  spec/need.sh emscripten chromium nodejs
  local lua flags
  lua=$(spec/ports/run.sh --lua-source)
  make -s amalgamation BUILD="$work"
  expect 2 "$(grep -c '^emcc ' docs/platforms.md)"
  while read -r flags; do
    # shellcheck disable=SC2046
    NODE_PATH=/usr/share/nodejs emcc -O1 $flags -I"$lua" -I"$work/amalgamation" spec/hosts/page.c \
      "$work/amalgamation/executors.c" $(find "$lua" -name 'l*.c' ! -name lua.c ! -name luac.c) \
      -o "$work/page.js" </dev/null
    expect "the job is right" "$(node spec/hosts/browse.js "$work" </dev/null)"
    echo "browser: the job is right with $flags"
  done < <(sed -n 's/^emcc \(-.*\) host\.c .*/\1/p' docs/platforms.md)
}

"host_$1"
