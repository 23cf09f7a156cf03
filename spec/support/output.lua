-- Busted output handler: prints failures as they happen and ends with "N passed, N failed".
-- It tells watchdog.sh which spec is running, so that a hang or a crash is named too.
-- SPEC_TIMEOUT sets the seconds that one spec may take; --verbose lists each spec with its time.

return function(options)
  local busted = require "busted"
  local handler = require "busted.outputHandlers.base"()
  local limit = tonumber(os.getenv("SPEC_TIMEOUT")) or 120
  local watchdog = assert(io.popen(("exec bash spec/support/watchdog.sh %d"):format(limit), "w"))
  local passed, failed = 0, 0

  local function announce(name)
    watchdog:write(("%d %d %s\n"):format(passed, failed, name))
    watchdog:flush()
  end

  local function report(element, _, message)
    failed = failed + 1
    io.write("FAILED ", handler.getFullName(element), "\n", tostring(message), "\n\n")
    io.flush()
    return nil, true
  end

  local function started(element)
    announce(handler.getFullName(element))
    return nil, true
  end

  local function ended(element, _, status)
    if status == "success" then passed = passed + 1 end
    if options.verbose then
      print(("%7.3f s  %s"):format(element.duration, handler.getFullName(element)))
    end
    return nil, true
  end

  local function finished()
    announce("")
    watchdog:close()
    print(("%d passed, %d failed"):format(passed, failed))
    io.flush()
    return nil, true
  end

  busted.subscribe({ "file", "start" }, started)
  busted.subscribe({ "test", "start" }, started)
  busted.subscribe({ "test", "end" }, ended)
  busted.subscribe({ "failure" }, report)
  busted.subscribe({ "error" }, report)
  busted.subscribe({ "exit" }, finished)
  return handler
end
