std = "lua54"
max_line_length = 100
exclude_files = { "build/" }

-- luacheck does not see that every global access uses a local _ENV.
files["spec/*_spec.lua"] = { std = "+busted", ignore = { "211/_ENV" } }

-- Definitions name their parameters and have no bodies.
files["lua/executors/*meta.lua"] = { unused_args = false, ignore = { "241" } }
