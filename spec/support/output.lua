-- Busted output handler: prints failures as they happen and ends with "N passed, N failed".
-- A spec that hangs or crashes ends the process, and is named too.
-- SPEC_TIMEOUT sets the seconds that one spec may take; --verbose lists each spec with its time.

return function(options)
  local busted = require "busted"
  local handler = require "busted.outputHandlers.base"()
  local limit = tonumber(os.getenv("SPEC_TIMEOUT")) or 120
  local native = require "spec_native"
  local passed, failed = 0, 0

  local function announce(name)
    native.limitTime(limit,
      ("FAILED %s\n\n%d passed, %d failed\n"):format(name, passed, failed + 1))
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
    announce("the end of the run")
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
