-- Runs the specs in whichever interpreter runs this file: lua5.4 spec/support/run.lua [busted args]
require "busted.runner" { standalone = false }
