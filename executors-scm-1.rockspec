rockspec_format = "3.0"
package = "executors"
version = "scm-1"

-- There is no public repository yet. `luarocks make` builds the checkout and ignores this URL.
source = { url = "git+file://." }

description = {
  summary = "Java's executor framework for Lua 5.4",
  detailed = [[
    Thread pools, futures, scheduling and work stealing, with a Lua state for each worker.
    The executors-lab command also needs the rock argparse, and dkjson for --json.
  ]],
  license = "MIT",
}

supported_platforms = { "unix" }
dependencies = { "lua >= 5.4, < 5.5" }

build = {
  type = "make",
  build_target = "module",
  install_target = "install-module",
  variables = {
    BUILD = "build/rock",
    CFLAGS = "$(CFLAGS)",
    LUA_CFLAGS = "-I$(LUA_INCDIR)",
    LUA_MODULE_DIR = "$(LUADIR)",
    LUA_CMODULE_DIR = "$(LIBDIR)",
  },
  install = { bin = { ["executors-lab"] = "lua/executors-lab" } },
  copy_directories = {},
}
