-- Loaded first by each process that a spec starts. The limit is below a spec's own, so that no
-- child outlives the run.

require("spec_native").limitTime((tonumber(os.getenv("SPEC_TIMEOUT")) or 120) * 5 // 6)
