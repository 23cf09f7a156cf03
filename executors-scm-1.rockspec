rockspec_format = "3.0"
package = "executors"
version = "scm-1"

-- There is no public repository yet. `luarocks make` builds the checkout and ignores this URL.
source = { url = "git+file://." }

description = {
  summary = "Java's executor framework for Lua",
  detailed = [[
    Thread pools, futures, scheduling and work stealing, with a Lua state for each worker.
    The executors-lab command also needs the rock argparse, dkjson for --json, and lua-cjson
    for traces and programs.
  ]],
  license = "MIT",
}

dependencies = { "lua >= 5.4, < 5.6" }

build = {
  type = "builtin",
  modules = {
    executors = { sources = { "src/executors.c" }, incdirs = { "src" } },
    ["executors.copas"] = "lua/executors/copas.lua",
    ["executors.cqueues"] = "lua/executors/cqueues.lua",
    ["executors.luv"] = "lua/executors/luv.lua",
    ["executors.meta"] = "lua/executors/meta.lua",
    ["executors.lab.cells"] = "lua/executors/lab/cells.lua",
    ["executors.lab.check"] = "lua/executors/lab/check.lua",
    ["executors.lab.command"] = "lua/executors/lab/command.lua",
    ["executors.lab.drive"] = "lua/executors/lab/drive.lua",
    ["executors.lab.init"] = "lua/executors/lab/init.lua",
    ["executors.lab.input"] = "lua/executors/lab/input.lua",
    ["executors.lab.limits"] = "lua/executors/lab/limits.lua",
    ["executors.lab.live"] = "lua/executors/lab/live.lua",
    ["executors.lab.load"] = "lua/executors/lab/load.lua",
    ["executors.lab.observed"] = "lua/executors/lab/observed.lua",
    ["executors.lab.page"] = "lua/executors/lab/page.lua",
    ["executors.lab.plot"] = "lua/executors/lab/plot.lua",
    ["executors.lab.program"] = "lua/executors/lab/program.lua",
    ["executors.lab.recording"] = "lua/executors/lab/recording.lua",
    ["executors.lab.replay"] = "lua/executors/lab/replay.lua",
    ["executors.lab.report"] = "lua/executors/lab/report.lua",
    ["executors.lab.scenario"] = "lua/executors/lab/scenario.lua",
    ["executors.lab.simulator"] = { sources = { "src/lab/module.c" }, incdirs = { "src" } },
    ["executors.lab.snippets"] = "lua/executors/lab/snippets.lua",
    ["executors.lab.standin"] = "lua/executors/lab/standin.lua",
    ["executors.lab.suggest"] = "lua/executors/lab/suggest.lua",
    ["executors.lab.sweep"] = "lua/executors/lab/sweep.lua",
    ["executors.lab.target"] = "lua/executors/lab/target.lua",
    ["executors.lab.text"] = "lua/executors/lab/text.lua",
    ["executors.lab.trace"] = "lua/executors/lab/trace.lua",
    ["executors.lab.traps"] = "lua/executors/lab/traps.lua",
    ["executors.lab.trial"] = "lua/executors/lab/trial.lua",
    ["executors.lab.variations"] = "lua/executors/lab/variations.lua",
    ["executors.lab.virtual"] = "lua/executors/lab/virtual.lua",
  },
  platforms = {
    unix = { modules = {
      executors = { libraries = { "pthread", "m", "dl" } },
      ["executors.lab.simulator"] = { libraries = { "m" } },
    } },
    windows = { modules = {
      executors = { defines = { "EXECUTORS_BUILD_DLL" } },
      ["executors.lab.simulator"] = { defines = { "EXECUTORS_BUILD_DLL" } },
    } },
  },
  install = { bin = { ["executors-lab"] = "lua/executors-lab" } },
  copy_directories = {},
}
