std = "lua54"
max_line_length = 100

files["spec/**/*_spec.lua"] = { std = "+busted" }

-- Definitions name their parameters and have no bodies.
files["lua/executors/*meta.lua"] = { unused_args = false, ignore = { "241" } }
