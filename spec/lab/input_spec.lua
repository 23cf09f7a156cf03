local expect = require "spec.support.expect"
local lab = require "executors.lab"
local process = require "spec.support.process"

describe("a wrong scenario names the field:", function()
  local function negative() return -1 end
  local CASES = {
    { "duration: expected a number", function(s) s.duration = nil end },
    { "duration: expected a number", function(s) s.duration = 0 / 0 end },
    { "durration: unknown field", function(s) s.durration = 1 end },
    { "seed: expected an integer", function(s) s.seed = 1.5 end },
    { "load: expected a table", function(s) s.load = nil end },
    { 'load.rate: expected a number from 1e-06 to 1000000000, got "9"',
      function(s) s.load.rate = "9" end },
    { "load.rate: makes 1e+10 tasks", function(s) s.load.rate = 1e9 end },
    { "load.rate: has no effect", function(s) s.load.arrivals = negative end },
    { "load.arrivals: expected", function(s) s.load.arrivals = "poison" end },
    { "load.arrivals must return", function(s) s.load = { arrivals = negative, service = 1 } end },
    { "load.bursts.length: ", function(s) s.load.bursts = { every = 1, length = 2 } end },
    { "load.service: expected", function(s) s.load.service = nil end },
    { "load.service: needed", function(s) s.load = { rate = 1, task = negative } end },
    { "load.service must return", function(s) s.load.service = negative end },
    { "load.service.distribution: ", function(s) s.load.service = { distribution = "exp" } end },
    { "load.service.stddev: ",
      function(s) s.load.service = { distribution = "lognormal", mean = 1 } end },
    { "load.cores: ", function(s) s.load.cores = 0 end },
    { "load.csv: ", function(s) s.load = { csv = "no/such/file.csv" } end },
    { "pools: expected 1 to 32 items", function(s) s.pools = {} end },
    { "pools: expected a list", function(s) s.pools = { corePoolSize = 1 } end },
    { "pools[2]: ", function(s) s.pools[2] = { corePoolSize = 4, maximumPoolSize = 2 } end },
    { "corePoolsize", function(s) s.pools[1].corePoolsize = 1 end },
    { "workQueue.priority must return",
      function(s) s.pools[1].workQueue = { type = "priority", priority = tostring } end },
  }
  for _, case in ipairs(CASES) do
    it(case[1], function()
      local scenario = {
        duration = 10, load = { rate = 10, service = 0.01 }, pools = { { corePoolSize = 1 } },
      }
      case[2](scenario)
      expect.refuses(case[1], lab.simulate, scenario)
    end)
  end

  it("arrivals that never let time pass", function()
    expect.refuses("tasks at one instant", lab.simulate, {
      duration = 1, load = { arrivals = function() return 0 end, service = 0 },
      pools = { { corePoolSize = 1 } },
    })
  end)

  it("too many tasks for a real run", function()
    expect.refuses("load: a real run takes at most", lab.run, {
      duration = 3600, load = { rate = 1000, service = 0 }, pools = { { corePoolSize = 1 } },
    })
  end)
end)

describe("a recording #serial", function()
  local function replay(content, csv, service)
    local file <close> = process.tempFile(content)
    csv = csv or {}
    csv.path = file.path
    local result = lab.simulate {
      load = { csv = csv, service = service }, pools = { { corePoolSize = 1 } },
    }[1]
    return { result.submitted, result.wait.mean, result.latency.max }
  end

  -- Arrivals at 0, 0.5 and 1 with services of 1.25, 0.5 and 0.25 wait 0, 0.75 and 0.75.
  local EXPECTED = { 3, 0.5, 1.25 }
  local FORMS = {
    { "clean", "arrival,service\n0,1.25\n0.5,0.5\n1,0.25\n" },
    { "a byte-order mark and CRLF", "\u{FEFF}arrival,service\r\n0,1.25\r\n0.5,0.5\r\n1,0.25" },
    { "CR alone", "arrival,service\r0,1.25\r0.5,0.5\r1,0.25\r" },
    { "semicolons and decimal commas", "arrival;service\n0;1,250\n0,5;0,5\n1;0,25\n" },
    { "quoted decimal commas", '"arrival","service"\n0,"1,25"\n"0,5","0,5"\n1,"0,25"\n' },
    { "tabs and spaces", " Arrival \tService\n0\t 1.25\n0.5 \t0.5\n1\t0.25\n" },
    { "a title and empty rows", "Load, May;\n;\narrival;service\n\n0;1.25\n;\n.5;.5\n1;.25\n;\n" },
    { "other columns", ',note,service,arrival,\n,"a,""b""\nc",1.25,0,\n,,0.5,0.5,\n,x,0.25,1,\n' },
    { "units", 'Arrival time (s),serviceMs\n0,"1,250.0"\n5E-1,500\n1,250\n' },
    { "rows out of order", "arrival,service\n1700000001,.25\n1700000000,1.25\n1700000000.5,.5\n" },
    { "timestamps", "arrival,service\n2024-02-29T23:59:59.5Z,1.25\n2024-03-01 00:00:00,0.5\n"
      .. "2024-03-01T01:00:00.5+01:00,0.25\n" },
    { "named columns", "t,took\n0,1250\n500,500\n1000,250\n",
      { arrival = "t", service = "Took", unit = "ms" } },
    { "a stated decimal mark", "arrival;service\n0;1.250\n500;500\n1.000;250\n",
      { decimal = ",", unit = "ms" } },
  }
  for _, form in ipairs(FORMS) do
    it("is read: " .. form[1], function() assert.same(EXPECTED, replay(form[2], form[3])) end)
  end

  it("may leave the service times to load.service", function()
    assert.same({ 3, 0.5, 2 }, replay("arrival\n0\n0.5\n1\n", nil, 1))
  end)

  local REFUSALS = {
    { ':3: "1,250" could be 1250 or 1.25; set load.csv.decimal', "arrival;service\n0;1\n1;1,250" },
    { ":2: 4 cells under a header of 2", "arrival,service\n0,5,1,25\n" },
    { ':3: the service is "0,5"', "arrival;service\n0;0.5\n1;0,5\n" },
    { ':3: the arrival is "Total"', "arrival,service\n0,1\nTotal,1\n" },
    { ':2: the arrival is "01/02/2024 10:00"', "arrival,service\n01/02/2024 10:00,1\n" },
    { "could be seconds or a spreadsheet's date", "arrival,service\n45720.4167,1\n" },
    { "too large for seconds", "arrival,service\n1700000000000,1\n" },
    { ':2: the service is ""', "arrival,service\n0,\n" },
    { ':2: the service is "-1"', "arrival,service\n0,-1\n" },
    { ":2: a quote is never closed", 'arrival,service\n0,"1\n' },
    { ":1: two columns could be the service", "arrival,service,service_ms\n0,1,1\n" },
    { 'no header row with "arrival" and "service"', "0,1\n1,1\n" },
    { "no rows under the header", "arrival,service\n" },
    { "the file is empty", "" },
    { "CSV UTF-8", "\xFF\xFEa\0r\0" },
    { "set load.csv.unit", "arrival,service\n0,1\n86400000,1\n" },
  }
  for _, refusal in ipairs(REFUSALS) do
    it("is refused with " .. refusal[1], function()
      expect.refuses(refusal[1], replay, refusal[2])
    end)
  end
end)
