-- Loaded by busted before any spec.
--
-- Busted gives each spec file an environment table of its own. A task that used any global would
-- take that table, and all of busted with it, to the worker. So each spec file keeps what it needs
-- of busted in locals and then sets `local _ENV = _G`. For the same reason, tasks raise with
-- `error`: the local `assert` is luassert.

local busted = require "busted"

-- Busted forgets the modules that a spec file loaded; these must keep one identity throughout.
require "executors"
require "spec.support.tasks"
local pools = require "spec.support.pools"

busted.after_each(pools.stopAll)
