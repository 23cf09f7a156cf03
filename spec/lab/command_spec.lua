local expect = require "spec.support.expect"
local json = require "dkjson"
local lfs = require "lfs"
local process = require "spec.support.process"

local NAME = '=1+"<b>"&\27[2J %s'
local SCENARIO = ([[
  local name = %q
  return {
    name = name, duration = 2, load = { rate = 10, arrivals = "constant", service = 0.15 },
    pools = {
      { name = name, corePoolSize = 1, maximumPoolSize = 2 },
      { corePoolSize = 1, workQueue = "synchronous", threadFactory = { name = "web\xFF" } },
    },
  }]]):format(NAME)

local function command(...) return process.runFile("lua/executors-lab", { ... }) end

local function runScenario(source, ...)
  local file <close> = process.tempFile(source)
  return command(file.path, ...)
end

local function output(...) return (process.succeeded(runScenario(SCENARIO, ...))) end

describe("executors-lab", function()
  it("prints a table and warnings, without control characters", function()
    local out = output()
    expect.contains(out, '=1+"<b>"&\\x1B[2J %s: 20 tasks in 2 s, simulated, seed 1')
    assert.matches("\nweb\u{FFFD} +10 +50%% +1 +0 +75%% +0 +0 +150 ms +150 ms\n", out)
    expect.contains(out, "maximumPoolSize 2 is never reached")
    assert.is_nil(out:find("\27"))
  end)

  it("repeats a scenario's recording for --duration, with a unit for each column", function()
    local log <close> = process.tempFile "at,took\n0,500\n1,500\n2,500\n"
    local out = process.succeeded(runScenario(([[return { pools = { { corePoolSize = 1 } },
      load = { csv = { path = %q, arrival = "at", service = "took", unit = { service = "ms" } } },
    }]]):format(log.path), "--json", "--duration", "30"))
    local result = json.decode(out).pools[1]
    assert.is_true(result.submitted >= 30)
    assert.near(0.5, result.latency.max, 1e-6)
  end)

  it("warns of bursts that the run is too short for", function()
    expect.contains(process.succeeded(runScenario [[return {
      duration = 20, pools = { { corePoolSize = 1 } },
      load = { rate = 1, bursts = { every = 30, length = 3, rate = 400 }, service = 0.05 },
    }]]), "bursts never happen")
  end)

  it("prints JSON, the same each time", function()
    local out = output("--json", "--seed", "5", "--duration", "4")
    local report = json.decode(out)
    assert.same({ NAME, NAME, 5, 20 },
      { report.name, report.pools[1].name, report.seed, report.pools[2].rejected })
    assert.equal(out, output("--json", "--seed", "5", "--duration", "4"))
  end)

  it("prints CSV in which no name is a formula", function()
    local header, first, second = output("--csv"):match("^(.-)\n(.-)\n(.-)\n$")
    expect.contains(header, "name,pool,submitted,completed,rejected,")
    expect.contains(first, [["'=1+""<b>""&]])
    expect.contains(second, '"core 1, max 1, no queue, abort",20,10,10,')
  end)

  it("writes a page that stands alone and in which no name is markup", function()
    local file <close> = process.tempFile()
    expect.contains(output("--html", file.path), "p99 wait")
    local page = file:read()
    assert.equal(2 * 3 + 1, select(2, page:gsub("<svg ", "")))
    expect.contains(page, "<title>=1+&quot;&lt;b&gt;&quot;&amp;\\x1B[2J %s</title>")
    for _, absent in ipairs { '"<b>"', "<script", "http", "src=", "nan", "inf" } do
      assert.is_nil(page:find(absent, 1, true), absent)
    end
  end)

  it("takes a .lua file after a format for the scenario", function()
    local out = process.succeeded(command("--json", "examples/scenarios/recorded.lua"))
    assert.equal(200, json.decode(out).pools[1].submitted)
  end)

  it("runs on real threads", function()
    local report = json.decode(output("--real", "--json", "--duration", "0.05"))
    assert.same({ "real", 1 }, { report.mode, report.pools[1].completed })
  end)

  it("exits with 2 when no pool meets the target", function()
    local outcome = runScenario [[return { duration = 9, load = { rate = 9, service = 1 },
      sweep = { corePoolSize = { 1, 2 }, capacity = 0, target = {} } }]]
    assert.equal(2, outcome.status)
    expect.contains(outcome.out, "None of 2 pools has rejected at most 0%. The closest is core 2")
  end)

  it("lets the real run judge the target, and says by how much it misses", function()
    local SLOWER = [[return { duration = 0.05, sweep = { corePoolSize = 2, target = TARGET },
      load = { rate = 20, arrivals = "constant", service = 0.001,
        task = function() require("executors").sleep(0.1) end } }]]
    local tight = SLOWER:gsub("TARGET", "{ latency = { p99 = 0.05 } }")
    local simulated, real = runScenario(tight), runScenario(tight, "--real")
    assert.same({ 0, 2 }, { simulated.status, real.status })
    expect.contains(simulated.out, "A simulation does not run load.task")
    assert.matches("Not confirmed.* over the target of 50 ms", (real.out:gsub("%s+", " ")))
    assert.is_nil(real.out:find("newThreadPoolExecutor"))
    local sweep = json.decode(runScenario(tight, "--real", "--json").out).sweep
    assert.same({ false, true }, { sweep.met, sweep.metInSimulation })
    local loose = runScenario(SLOWER:gsub("TARGET", "{ latency = { p99 = 600 } }"), "--real")
    expect.contains(process.succeeded(loose):gsub("%s+", " "), "Real threads confirm it.")
  end)

  it("exits with 2 when no pool meets the targets of the classes", function()
    local outcome = runScenario [[return { duration = 9, pools = { { corePoolSize = 9 } }, load = {
      classes = { { name = "a", rate = 1, service = 1,
        target = { latency = { max = 0.5 } } } } } }]]
    assert.equal(2, outcome.status)
    expect.contains(outcome.out:gsub("%s+", " "), "a max latency 1 s (500 ms over the target")
  end)

  it("shows a task that is rejected many times as one task", function()
    local out = process.succeeded(runScenario [[local Executors = require "executors"
      return { duration = 1, load = { rate = 10, arrivals = "constant", service = 1 },
        pools = { { name = "patient", corePoolSize = 1, workQueue = "synchronous",
          handler = function(task, pool) Executors.sleep(0.001) pool:execute(task) end } } }]])
    assert.matches("\npatient +10 +0%% ", out)
  end)

  it("reads and writes the same numbers under a locale with decimal commas #linux #libraries",
    function()
      local folder <close> = process.tempFolder()
      folder:write("map",
        "<code_set_name> T\n<escape_char> /\nCHARMAP\n<U002C> /x2c\nEND CHARMAP\n")
      folder:write("source", 'LC_NUMERIC\ndecimal_point ","\nthousands_sep ""\ngrouping -1\n'
        .. "END LC_NUMERIC\n")
      os.execute(("cd %s && localedef --quiet -c -f map -i source ./comma"):format(folder.path))
      folder:write("log.csv", "arrival,service\n0.5,0.025\n0.625,1.5e-2\n")
      local function run(locale, format)
        folder:write("s.lua", ([[assert(os.setlocale(%q, "numeric"))
          return { load = { csv = "log.csv" }, sweep = { corePoolSize = 1, target = {},
            pool = { keepAliveTime = 0.5 } } }]]):format(locale))
        return (process.succeeded(process.runFile("lua/executors-lab",
          { folder.path .. "/s.lua", format }, nil, "LOCPATH=" .. folder.path)))
      end
      for _, format in ipairs { "--csv", "--json", "--html" } do
        assert.equal(run("C", format), run("comma", format))
      end
    end)

  it("explains a failure in one line", function()
    local function fails(part, outcome)
      assert.equal(1, outcome.status)
      assert.matches("^executors%-lab: [^\n]*\n$", outcome.err)
      expect.contains(outcome.err, part)
    end
    fails("cannot open missing.lua", command("missing.lua"))
    fails("expected it to return a table", runScenario(""))
    fails("load: expected a table", runScenario("return { duration = 1 }"))
    fails("--csv: no/such/dir.csv", runScenario(SCENARIO, "--csv", "no/such/dir.csv"))
  end)

  for name in lfs.dir("examples/scenarios") do
    if name:find("%.lua$") then
      local tags = name == "stages.lua" and " #serial #libraries" or " #serial"
      it("runs the example " .. name .. tags, function()
        expect.contains(process.succeeded(command("examples/scenarios/" .. name)), "p99 latency")
      end)
    end
  end
end)

describe("the modules executors and executors.lab", function()
  it("load without argparse and dkjson", function()
    assert.equal("nil\tnil\n", process.output [[
      require "executors.lab"
      print(package.loaded.argparse, package.loaded.dkjson)]])
  end)
end)
