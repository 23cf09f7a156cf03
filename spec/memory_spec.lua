local process = require "spec.support.process"

local describe, it, assert = describe, it, assert

local MIB = 1024 -- in the KiB of collectgarbage and of /proc

describe("memory over a long run #slow", function()
  for _, mode in ipairs { "incremental", "generational" } do
    it("stays flat under the " .. mode .. " collector while futures come and go", function()
      local peak = process.output([[
        collectgarbage(arg[1])
        local pool, kept, peak = Executors.newSingleThreadExecutor(), {}, 0
        for i = 1, 4096 do kept[i] = ("x"):rep(1000) .. i end
        for i = 1, 1500000 do
          local future = pool:submit(math.abs, i)
          if i % 100 == 0 then peak = math.max(peak, future:get() and collectgarbage "count") end
        end
        print(peak)
      ]], { mode })
      assert(tonumber(peak) < 16 * MIB, peak)
    end)
  end

  for _, way in ipairs { "beforeExecute", "afterExecute", "currentTask" } do
    it("does not pile up the results of futures seen through " .. way .. " #linux", function()
      local peak = process.output([[
        local options = { threadFactory = { init = function() Page = ("x"):rep(1 << 20) end } }
        local asks = arg[1] == "currentTask"
        if not asks then options[ arg[1] ] = tasks.nothing end
        local pool = Executors.newSingleThreadExecutor(options)
        local function page() return Page, asks and Executors.currentTask():isDone() end
        for _ = 1, 600 do assert(#pool:submit(page):get() == 1 << 20) end
        print(require "spec.support.proc".status "VmHWM")
      ]], { way })
      assert(tonumber(peak) < 100 * MIB, peak)
    end)
  end

  it("does not pile up the threads of pools that were dropped #linux", function()
    local peak = process.output [[
      local proc, kept, peak = require "spec.support.proc", {}, 0
      for i = 1, 100000 do kept[i] = {} end
      for i = 1, 1000 do
        Executors.newSingleThreadExecutor():submit(tasks.nothing):get()
        if i % 100 == 0 then peak = math.max(peak, proc.status "Threads") end
      end
      print(peak)
    ]]
    assert(tonumber(peak) < 500, peak)
  end)
end)
