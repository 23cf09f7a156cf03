-- Loaded by busted before any spec.

local busted = require "busted"

-- Busted forgets the modules that a spec file loaded; these must keep one identity throughout.
require "executors"
require "spec.support.tasks"
local pools = require "spec.support.pools"

busted.after_each(pools.stopAll)
