# The demo, the tests and the benchmarks. Each public target first installs what it lacks, and then
# runs make again, because Lua's flags are not known before Lua is there.

BUILD_PACKAGES = lua5.4 liblua5.4-dev pkg-config libc6-dev
TEST_PACKAGES = $(BUILD_PACKAGES) lua-busted lua-filesystem lua-dkjson lua-argparse lua-lpeg \
  lua-luv lua-cqueues lua-socket lua-penlight lua-cjson lua-yaml lua-luaossl lua-sql-sqlite3 \
  lua-expat procps bsdutils util-linux
BENCH_PACKAGES = $(TEST_PACKAGES) strace

LUA_LIBS ?= $(shell pkg-config --libs $(LUA_PACKAGE))
JOBS ?= 2
AGAIN = $(MAKE) --no-print-directory -s -j$(JOBS)
WITH_MODULE = LUA_CPATH='$(abspath $(BUILD))/?.so;$(or $(LUA_CPATH),;)' \
  LUA_PATH='$(CURDIR)/lua/?.lua;$(CURDIR)/lua/?/init.lua;$(or $(LUA_PATH),;)'

STRESS_SECONDS ?= 20
SOAK_SECONDS ?= 120
SEED ?= $(shell date +%s)
TRACES ?= 200
SCENARIOS ?= 10000

.PHONY: demo test test-asan test-tsan test-posix test-jdk stress stress-tsan stress-planted bench \
  bench-lab soak explore explore-asan test-modes packages test-with test-programs run-specs \
  run-modes run-stress run-explorer

packages:
	@spec/need.sh $(sort $(TEST_PACKAGES) $(BENCH_PACKAGES) $(MORE))

demo:
	@spec/need.sh $(BUILD_PACKAGES) lua-filesystem
	@$(AGAIN) module
	@$(WITH_MODULE) $(LUA) examples/wordcount.lua

# The specs run with the library's assertions on. A user's build, in $(BUILD) itself, has none.
CHECKED = BUILD=$(BUILD)/checked CPPFLAGS=-DEXECUTORS_ASSERT CFLAGS='-O1 -g'

test:
	@spec/need.sh $(TEST_PACKAGES)
	@$(AGAIN) module
	@$(AGAIN) run-specs $(CHECKED)

test-modes:
	@spec/need.sh $(TEST_PACKAGES)
	@$(AGAIN) run-modes $(CHECKED)

# The instrumented builds run the Lua specs in spec/c/launcher.c, since lua5.4 is not instrumented.
SANITIZE = -O1 -g -fno-omit-frame-pointer -DEXECUTORS_SANITIZE -DEXECUTORS_ASSERT
ASAN = BUILD=$(BUILD)/asan CFLAGS='$(SANITIZE) -fsanitize=address,undefined -fno-sanitize-recover=all'
TSAN = BUILD=$(BUILD)/tsan CFLAGS='$(SANITIZE) -fsanitize=thread'
LIGHT = SPEC_ARGS=--exclude-tags=stock,slow
export ASAN_OPTIONS = allocator_may_return_null=1
export TSAN_OPTIONS = halt_on_error=1 allocator_may_return_null=1 die_after_fork=0 atexit_sleep_ms=0

test-asan:
	@spec/need.sh $(TEST_PACKAGES)
	@$(AGAIN) run-specs $(ASAN) $(LIGHT) SPEC_LUA=$(abspath $(BUILD))/asan/launcher

# TSan holds signals back from loops that call nothing, so the Lua specs use the count hook there.
# The C specs and the stress test keep the signal.
test-tsan:
	@spec/need.sh $(TEST_PACKAGES)
	@LAUNCHER_NO_SIGNAL=1 $(AGAIN) run-specs $(TSAN) $(LIGHT),signal \
	  SPEC_LUA=$(abspath $(BUILD))/tsan/launcher

test-posix:
	@spec/need.sh $(TEST_PACKAGES)
	@$(AGAIN) run-specs BUILD=$(BUILD)/posix CPPFLAGS='-DEXECUTORS_POSIX -DEXECUTORS_ASSERT' \
	  SPEC_ARGS=--exclude-tags=linux,slow

# For another build of Lua 5.4, given as LUA and LUA_CFLAGS. It borrows Debian's Lua libraries.
test-with: export LUA_PATH = $(shell lua5.4 -E -e 'print(package.path)')
test-with: export LUA_CPATH = $(shell lua5.4 -E -e 'print(package.cpath)')
test-with:
	@spec/need.sh $(TEST_PACKAGES)
	@$(AGAIN) run-specs C_SPECS= SPEC_ARGS=--exclude-tags=slow

test-jdk:
	@spec/need.sh $(TEST_PACKAGES)
	@$(AGAIN) module
	java spec/jdk/TraceRecorder.java $(SEED) $(TRACES) > $(BUILD)/traces.jsonl
	@$(WITH_MODULE) $(LUA) spec/jdk/replay.lua $(BUILD)/traces.jsonl

STRESSED = CPPFLAGS='-DEXECUTORS_STRESS -DEXECUTORS_ASSERT'

stress:
	@spec/need.sh $(BUILD_PACKAGES)
	@$(AGAIN) run-stress BUILD=$(BUILD)/stress $(STRESSED)

stress-tsan:
	@spec/need.sh $(BUILD_PACKAGES)
	@$(AGAIN) run-stress $(TSAN) BUILD=$(BUILD)/stress-tsan $(STRESSED)

explore:
	@spec/need.sh $(BUILD_PACKAGES) util-linux
	@$(AGAIN) run-explorer BUILD=$(BUILD)/stress $(STRESSED)

explore-asan:
	@spec/need.sh $(BUILD_PACKAGES) util-linux
	@$(AGAIN) run-explorer $(ASAN) BUILD=$(BUILD)/stress-asan $(STRESSED)

stress-planted:
	@spec/stress/planted.sh

soak:
	@spec/need.sh $(TEST_PACKAGES)
	@$(AGAIN) module
	@$(WITH_MODULE) $(LUA) spec/stress/soak.lua $(SOAK_SECONDS) $(SEED)

bench:
	@spec/need.sh $(BENCH_PACKAGES)
	@$(AGAIN) module
	@$(WITH_MODULE) $(LUA) spec/bench/run.lua $(ONLY)

bench-lab:
	@spec/need.sh $(BUILD_PACKAGES)
	@$(AGAIN) module
	@$(WITH_MODULE) $(LUA) spec/bench/lab.lua

C_SPECS = $(patsubst spec/c/%.c,$(BUILD)/%,$(wildcard spec/c/*_spec.c))
C_SUPPORT = $(BUILD)/spec/c/ledger.o $(BUILD)/spec/c/longjmp.o
SPEC_LUA ?= $(LUA)
LINK_PROGRAM = $(CC) $(CFLAGS) $(LDFLAGS) -pthread -rdynamic $^ $(LUA_LIBS) -lm -o $@ \
  -Wl,--wrap=pthread_create,--wrap=pthread_join,--wrap=pthread_detach

$(BUILD)/%_spec: $(BUILD)/spec/c/%_spec.o $(BUILD)/spec/c/check.o $(C_SUPPORT) $(OBJECTS)
	$(LINK_PROGRAM)

$(BUILD)/launcher: $(BUILD)/spec/c/launcher.o $(C_SUPPORT) $(OBJECTS)
	$(LINK_PROGRAM)

$(BUILD)/stress-test: $(BUILD)/spec/stress/stress.o $(C_SUPPORT) $(OBJECTS)
	$(LINK_PROGRAM)

$(BUILD)/explorer: $(patsubst %.c,$(BUILD)/%.o,$(wildcard spec/stress/explore*.c)) $(C_SUPPORT) \
  $(OBJECTS)
	$(LINK_PROGRAM)

test-programs: $(C_SPECS) $(BUILD)/launcher $(BUILD)/stress-test $(BUILD)/explorer

# The slowest come first, since the suites run side by side.
LUA_SPECS = spec/differential_spec.lua spec/memory_spec.lua \
  $(filter-out spec/differential_spec.lua spec/memory_spec.lua,$(wildcard spec/*_spec.lua))
# These are about processes, files or simulations, so a mode would change nothing in them.
API_SPECS = $(filter-out spec/lab_% $(patsubst %,spec/%_spec.lua,commands deadlocks definitions \
  differential docs examples exit memory process simulate),$(LUA_SPECS))

run-specs: module $(C_SPECS) $(if $(filter %/launcher,$(SPEC_LUA)),$(BUILD)/launcher)
	@$(WITH_MODULE) LUA=$(SPEC_LUA) JOBS=$(JOBS) spec/totals.sh \
	  $(foreach file,$(LUA_SPECS),'$(SPEC_LUA) spec/support/run.lua $(SPEC_ARGS) $(file)') $(C_SPECS)

run-modes: module $(BUILD)/launcher
	@$(WITH_MODULE) LUA=$(LUA) JOBS=$(JOBS) spec/totals.sh \
	  'env SPEC_SEED=$(SEED) $(LUA) spec/support/run.lua --exclude-tags=slow,realtime $(API_SPECS)' \
	  'env LAUNCHER_MANUAL=1 $(BUILD)/launcher spec/support/run.lua --exclude-tags=slow,threads $(API_SPECS)'

run-stress: $(BUILD)/stress-test
	@$< spec/stress/driver.lua $(STRESS_SECONDS) $(SEED)

# Its threads run one at a time, and switch many times faster on one processor than between two.
run-explorer: $(BUILD)/explorer
	@taskset -c $$(taskset -cp $$$$ | grep -o '[0-9]*$$') $< $(SEED) $(SCENARIOS)

.SECONDARY:
-include $(wildcard $(BUILD)/spec/*/*.d)
