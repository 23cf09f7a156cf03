local expect = require "spec.support.expect"
local process = require "spec.support.process"
local lfs = require "lfs"

-- Each example checks its own result; these are what it must then show.
local EXPECTED = {
  ["build.lua"] = "packaged\nbuilt\n",
  ["cqueues_loop.lua"] = "fib(28) = 317811",
  ["service.lua"] = "served 400 requests",
  ["fetcher.lua"] = "stored 600 items from 24 pages; 60 have no price",
  ["heartbeat.lua"] = "silence after beat 5",
  ["log_summary.lua"] = "status 404",
  ["luv_loop.lua"] = "fib(28) = 317811",
  ["mandelbrot.lua"] = "@@@@@@@@",
  ["nqueens.lua"] = "11 queens: 2680 solutions",
  ["pipeline.lua"] = "9592 primes",
  ["saturation.lua"] = "task  3 cancelled\ntask  4 cancelled\ntask  5 ran",
  ["thread_names.lua"] = "task 3 runs on pool-1-thread-3",
  ["wordcount.lua"] = "pooled",
}

local TAGS = {
  ["cqueues_loop.lua"] = " #libraries", ["fetcher.lua"] = " #libraries",
  ["heartbeat.lua"] = " #threads", ["luv_loop.lua"] = " #libraries",
  ["wordcount.lua"] = " #posix", ["build.lua"] = " #commands",
}

local function run(name, ...)
  return process.succeeded(process.runFile("examples/" .. name, { ... }))
end

describe("the example", function()
  for name in lfs.dir("examples") do
    if name:find("%.lua$") then
      it(name .. " runs" .. (TAGS[name] or ""), function()
        local out, err = run(name)
        assert.equal("", err)
        expect.contains(out, EXPECTED[name] or "")
      end)
    end
  end

  it("fetcher.lua gives the same answer in ten processes #slow", function()
    for _ = 1, 10 do
      assert.same({ EXPECTED["fetcher.lua"] .. "\n", "" }, { run("fetcher.lua") })
    end
  end)

  it("fetcher.lua retries a server that never answers, reports it and exits #slow", function()
    local out, err = run("fetcher.lua", "--mute=1")
    assert.equal(EXPECTED["fetcher.lua"] .. "\n", out)
    assert.matches("^gave up on http://[^\n]*/items/25: the task ran past its timeLimit\n", err)
    assert.equal(3, select(2, err:gsub("worker 'fetchers%-%d+' is left behind", "")))
  end)

  it("build.lua starts no step that needs a step that failed #commands", function()
    local outcome = process.runFile("examples/build.lua", { "left" })
    expect.contains(outcome.out, "failed: left: 'exit 3' ended with exit 3")
    assert.same({ 1 }, { outcome.status, outcome.out:find("linked") })
  end)

  it("mandelbrot.lua writes its image to a given path", function()
    local image <close> = process.tempFile()
    run("mandelbrot.lua", image.path)
    local header, pixels = image:read():match("^(.-)\n(.*)")
    assert.same({ "P5 360 240 255", 360 * 240 }, { header, #pixels })
  end)
end)

describe("the log summariser", function()
  local LOG = [[
192.0.2.1 - ann [10/Oct/2024:13:55:36 +0000] "GET / HTTP/1.1" 200 1000
192.0.2.2 - - [10/Oct/2024:13:55:37 +0000] "GET /\"q\" HTTP/1.1" 404 24 "-" "curl/8"
not a log line
192.0.2.3 - - [10/Oct/2024:13:55:38 +0000] "HEAD / HTTP/1.1" 200 -
]]

  local function summarise(text)
    local log <close> = process.tempFile(text)
    local counts = {}
    for name, count in run("log_summary.lua", log.path):gmatch("(%S[^\n]-) +(%d+)\n") do
      counts[name] = tonumber(count)
    end
    return counts
  end

  local function times(n)
    return {
      requests = 3 * n, bytes = 1024 * n, malformed = n, ["status 200"] = 2 * n, ["status 404"] = n,
    }
  end

  for name, text in pairs {
    ["plain lines"] = LOG,
    ["CRLF line ends"] = LOG:gsub("\n", "\r\n"),
    ["a byte-order mark"] = "\u{FEFF}\n" .. LOG,
    ["blank lines"] = LOG:gsub("\n", "\n\n \t\n"),
    ["no final line end"] = LOG:sub(1, -2),
  } do
    it("gives the same answer for " .. name, function() assert.same(times(1), summarise(text)) end)
  end

  it("counts each line of a long file", function()
    assert.same(times(4000), summarise(LOG:gsub("\n", "\r\n"):rep(4000)))
  end)

  it("counts nothing in an empty file", function()
    assert.same({ requests = 0 }, summarise(""))
  end)

  it("refuses a file in which it understands no line", function()
    local log <close> = process.tempFile((LOG:gsub(".", "%0\0")))
    local outcome = process.runFile("examples/log_summary.lua", { log.path })
    assert.equal(1, outcome.status)
    expect.contains(outcome.err, "Common Log Format")
  end)
end)
