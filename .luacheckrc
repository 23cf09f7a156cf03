std = "lua54"
max_line_length = 100

files["spec/**/*_spec.lua"] = { std = "+busted" }

-- Definitions name their parameters and have no bodies.
files["lua/executors/*meta.lua"] = { unused_args = false, ignore = { "241" } }

-- These specs are about the globals of a script.
files["spec/globals_spec.lua"] = { ignore = { "11[123]/[A-Z][A-Z_]+" } }
