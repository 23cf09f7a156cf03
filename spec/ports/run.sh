#!/bin/bash
# Usage: run.sh [TARGET...]   Builds the library for other targets on Debian x86-64, and runs the
# specs there or in an emulator. PORT_STRESS_SECONDS adds the stress test. docs/internals.md says
# what each tag that is left out means.
set -euo pipefail
cd "$(dirname "$0")/../.."

TARGETS=(lua55 checked54 checked55 windows musl aarch64 armhf i386 macos freebsd web web-single)
PORTS=$PWD/build/ports
LUA_SOURCE=$PORTS/sources/lua/src
LFS_SOURCE=$PORTS/sources/lfs/src/lfs.c
NEWEST_DEBIAN=forky
JOBS=${JOBS:-2}
unset LUA_PATH_5_4 LUA_CPATH_5_4 MAKEFLAGS

# Several targets may run side by side, but only one may install.
need() { flock "$PORTS" spec/need.sh "$@"; }

conda_package() { # FOLDER PACKAGE...
  command -v micromamba >/dev/null || { echo "This needs micromamba, to install $2." >&2; exit 1; }
  [ -d "$PORTS/$1" ] || flock "$PORTS" micromamba create -q -y -p "$PORTS/$1" -c conda-forge "${@:2}"
}

# Usage: download_sources SUITE PACKAGE...   Into the current folder, with no change to the system's
# apt setup. SUITE is a release of Debian, or empty for the system's own.
download_sources() {
  mkdir -p lists/partial parts
  sed 's/^Types: deb$/Types: deb-src/' /etc/apt/sources.list.d/debian.sources >parts/src.sources
  [ -z "$1" ] || sed -i "/^$/,\$d; s/^Suites:.*/Suites: $1/" parts/src.sources
  local apt=(apt-get -qq -o "Dir::Etc::SourceParts=$PWD/parts" -o Dir::Etc::SourceList=/dev/null
    -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o APT::Sandbox::User="$(id -un)")
  "${apt[@]}" update
  "${apt[@]}" source --download-only --tar-only "${@:2}" >/dev/null
}

# The sources of Lua, LuaFileSystem and LPeg, from Debian; and Debian's Lua libraries, mended where
# they assign to a loop's variable, which Lua 5.5 refuses.
get_sources() (
  exec 9<"$PORTS" && flock 9
  [ ! -d "$PORTS/sources" ] || exit 0
  rm -rf "$PORTS/new" && mkdir -p "$PORTS"/new/{lua,lfs,lpeg} && cd "$PORTS/new"
  download_sources '' lua5.4 lua-filesystem lua-lpeg
  tar xf lua5.4_*.orig.tar.gz -C lua --strip-components=1
  tar xf lua-filesystem_*.orig.tar.gz -C lfs --strip-components=1
  tar xf lua-lpeg_*.orig.tar.gz -C lpeg --strip-components=1
  sed -i 's/LUA_VERSION_NUM <= 504/LUA_VERSION_NUM <= 505/' lfs/src/lfs.c
  cp -RL /usr/share/lua/5.4 libraries
  for file in pl/tablex.lua pl/app.lua busted/modules/files/moonscript.lua argparse.lua; do
    sed -i -E 's/^( *for +(\w+)\b.* do) *$/\1 local \2 = \2/' "libraries/$file"
  done
  mv "$PORTS/new" "$PORTS/sources"
)

lua_core() { find "$LUA_SOURCE" -name '*.c' ! -name lua.c ! -name luac.c; }

c_modules() { # SUFFIX FLAG...
  [ -f "$OUT/lpeg.$1" ] && return
  $CC -O1 -shared -I"$LUA_INCLUDE" "$LFS_SOURCE" "${@:2}" -o "$OUT/lfs.$1"
  $CC -O1 -shared -I"$LUA_INCLUDE" "$PORTS"/sources/lpeg/*.c "${@:2}" -o "$OUT/lpeg.$1"
}

build() { # MAKE_ARGUMENT...
  make -s -j"$JOBS" CC="$CC" BUILD="$OUT" LUA_CFLAGS="-I$LUA_INCLUDE" LUA_LIBS="$LUA_LIBS" \
    CFLAGS='-O1 -g' "$@"
}

# Usage: run_specs TAGS COMMAND...   The commands are the suites to run beside the Lua specs.
run_specs() {
  local suites=() file
  for file in ${SPECS:-spec/*/*_spec.lua}; do
    suites+=("$RUN_LUA spec/support/run.lua --exclude-tags=slow,libraries,$1 $file")
  done
  LUA_PATH="./spec/ports/?.lua;./?.lua;./lua/?.lua;./lua/?/init.lua;$(
    echo "$PORTS/sources/libraries/"{?.lua,?/init.lua} | tr ' ' ';')" LUA_CPATH="$CPATH_OF_PORT" \
    JOBS=$JOBS spec/totals.sh "${suites[@]}" "${@:2}"
}

run_port() { # TAGS
  local suites=() program C_FILTER=
  [[ $1 != *hardware* ]] || C_FILTER=-on_hardware
  build spec-programs PARTS=yes CPPFLAGS="-DEXECUTORS_ASSERT ${DEFINES:-}"
  for program in "$OUT"/*_spec "$OUT"/*_spec.exe; do
    [ ! -f "$program" ] || suites+=("$EMULATOR $program $C_FILTER")
  done
  run_specs "$1" "${suites[@]}"
  [ -z "${PORT_STRESS_SECONDS:-}" ] ||
    build run-stress BUILD="$OUT/stress" EMULATOR="$EMULATOR" STRESS_SECONDS="$PORT_STRESS_SECONDS" \
      CPPFLAGS="-DEXECUTORS_STRESS -DEXECUTORS_ASSERT ${DEFINES:-}"
}

# shellcheck disable=SC2046
linux_port() { # TAGS
  [ -f "$OUT/lua" ] || (
    cd "$OUT"
    $CC -O1 -fPIC -DLUA_USE_LINUX -c $(lua_core) && ar rcs liblua.a l*.o
    $CC -O1 -DLUA_USE_LINUX "$LUA_SOURCE/lua.c" l*.o -Wl,-E -lm -ldl -o lua
  )
  c_modules so -fPIC
  LUA_LIBS=$OUT/liblua.a RUN_LUA="$EMULATOR $OUT/lua"
  LUA=$RUN_LUA run_port "windows,$1"
}

port_musl() {
  need musl-tools
  CC=musl-gcc linux_port glibc
}

port_aarch64() {
  need gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
  CC=aarch64-linux-gnu-gcc EMULATOR="qemu-aarch64 -L /usr/aarch64-linux-gnu" linux_port hardware
}

# The two 32-bit targets have the two sizes of time_t.
port_armhf() {
  need gcc-arm-linux-gnueabihf libc6-dev-armhf-cross qemu-user
  CC=arm-linux-gnueabihf-gcc EMULATOR="qemu-arm -L /usr/arm-linux-gnueabihf" linux_port hardware
}

port_i386() {
  local libraries=/usr/i686-linux-gnu/lib
  need gcc-i686-linux-gnu libc6-dev-i386-cross
  CC="i686-linux-gnu-gcc -D_FILE_OFFSET_BITS=64 -D_TIME_BITS=64 -Wno-psabi" \
    EMULATOR="$libraries/ld-linux.so.2 --library-path $libraries" linux_port none
}

port_lua55() {
  local prefix
  prefix=$("$0" --lua-5.5)
  CC=cc LUA_INCLUDE=$prefix/include LUA_LIBS="-L$prefix/lib -Wl,-rpath,$prefix/lib -llua"
  c_modules so -fPIC
  RUN_LUA=$prefix/bin/lua
  LUA=$RUN_LUA run_port windows
}

# Usage: checked_port PACKAGE   The newest release of that Lua in Debian, with the checks of its API
# and its own assertions, and with equal constants merged.
checked_port() {
  [ -d "$OUT/source" ] || (
    mkdir -p "$OUT/new/source" && cd "$OUT/new"
    download_sources "$NEWEST_DEBIAN" "$1"
    tar xf "$1"_*.orig.tar.gz -C source --strip-components=1
    mv source ..
  )
  LUA_SOURCE=$OUT/source/src LUA_INCLUDE=$OUT/source/src
  CC="cc -DLUA_USE_APICHECK -DLUAI_ASSERT -fmerge-all-constants" linux_port none
  "$OUT/lua" -v
}

port_checked54() { checked_port lua5.4; }
port_checked55() { checked_port lua5.5; }

# shellcheck disable=SC2046
port_windows() {
  # Without the preloader, the C heap of a new process can lie at an address that Wine must map.
  need gcc-mingw-w64-x86-64-win32 wine64 wine64-preloader wine
  CC=x86_64-w64-mingw32-gcc EMULATOR=wine LUA_LIBS="-L$OUT -llua54" CPATH_OF_PORT="Z:$OUT/?.dll"
  [ -f "$OUT/lua.exe" ] || (
    cd "$OUT"
    $CC -O1 -shared -DLUA_BUILD_AS_DLL $(lua_core) -o lua54.dll -Wl,--out-implib,liblua54.a
    $CC -O1 -DLUA_BUILD_AS_DLL "$LUA_SOURCE/lua.c" -L. -llua54 -o lua.exe
  )
  c_modules dll -L"$OUT" -llua54
  WINEPREFIX=$(mktemp -d)
  export WINEPREFIX WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml=' WINEPATH=Z:$OUT
  trap 'wineserver -k; wineserver -w; rm -rf "$WINEPREFIX"' EXIT
  wineserver -p && wineboot -i >/dev/null 2>&1
  # A host that uses the C API through the DLL's exports, as a user's build makes it.
  build BUILD="$OUT/release" CFLAGS=-O0 "$OUT/release/libexecutors.dll"
  $CC examples/host.c -Isrc -I"$LUA_INCLUDE" "$OUT/release/libexecutors.dll" -L"$OUT" -llua54 \
    -o "$OUT/release/host.exe"
  wine "$OUT/release/host.exe"
  RUN_LUA="wine $OUT/lua.exe"
  LUA=lua.exe run_port posix,linux,wine
}

# shellcheck disable=SC2046
link_with_zig() { # ZIG_TARGET
  conda_package zig zig
  CC="$PORTS/zig/bin/zig cc -target $1" LUA_LIBS=
  build all CFLAGS=-O0 AR="$PORTS/zig/bin/zig ar"
  # A whole program, in which no symbol may stay undefined.
  $CC -O0 -DLUA_USE_POSIX -Isrc -I"$LUA_INCLUDE" examples/host.c $(lua_core) \
    "$OUT/libexecutors.a" -pthread -lm -o "$OUT/host"
  echo "linked the module, both libraries and a host"
}

port_macos() { link_with_zig aarch64-macos; }
port_freebsd() { link_with_zig x86_64-freebsd; }

# shellcheck disable=SC2046
web_port() { # TAGS FLAG...
  need emscripten
  local flags=(-O1 "${@:2}" -DLUA_USE_POSIX -I"$LUA_INCLUDE")
  export NODE_PATH=/usr/share/nodejs
  [ -f "$OUT/lua.o" ] ||
    emcc "${flags[@]}" -r $(lua_core) "$LFS_SOURCE" "$PORTS"/sources/lpeg/*.c -o "$OUT/lua.o"
  make -s amalgamation BUILD="$OUT"
  emcc "${flags[@]}" -DEXECUTORS_ASSERT -Isrc -sNODERAWFS=1 -sEXIT_RUNTIME=1 -sINITIAL_MEMORY=1GB \
    -sTOTAL_STACK=8MB --pre-js spec/ports/environment.js "$OUT/lua.o" \
    "$OUT/amalgamation/executors.c" src/lab/module.c spec/support/native.c spec/c/launcher.c \
    -o "$OUT/launcher.js"
  RUN_LUA="timeout ${SPEC_TIMEOUT:-300} node --no-experimental-fetch $OUT/launcher.js"
  SPEC_ON_WEB=1 LUA=$RUN_LUA run_specs "windows,posix,linux,signal,dynamic,descriptors,commands,$1"
}

port_web() { web_port none -pthread -sPROXY_TO_PTHREAD=1 -sPTHREAD_POOL_SIZE=16; }
port_web-single() { LAUNCHER_MANUAL=1 web_port threads; }

mkdir -p "$PORTS"
case ${1:-} in
  --lua-source) get_sources >&2 && echo "$LUA_SOURCE"; exit ;;
  --lua-5.5) conda_package lua-5.5 lua=5.5 luarocks >&2 && echo "$PORTS/lua-5.5"; exit ;;
esac
if [ "${1:-}" = --only ]; then
  get_sources
  OUT=$PORTS/$2 LUA_INCLUDE=$LUA_SOURCE EMULATOR= CPATH_OF_PORT="$PORTS/$2/?.so"
  mkdir -p "$OUT"
  "port_$2"
  exit
fi

(($#)) && TARGETS=("$@")
status=0
for target in "${TARGETS[@]}"; do
  log=$PORTS/$target.log
  bash "$0" --only "$target" >"$log" 2>&1 || { status=1 && grep -v '^==\|^ok ' "$log"; }
  echo "$target: $(grep -E '^([0-9]+ passed|linked|stress: [0-9])' "$log" | paste -sd';')"
done
exit $status
