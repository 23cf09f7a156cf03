# The demo, the tests and the benchmarks. Each public target first installs what it lacks, and then
# runs make again, because Lua's flags are not known before Lua is there.

BUILD_PACKAGES = lua5.4 liblua5.4-dev pkg-config libc6-dev
TEST_PACKAGES = $(BUILD_PACKAGES) lua-busted lua-filesystem lua-dkjson lua-argparse lua-lpeg \
  lua-luv lua-cqueues lua-socket lua-penlight lua-cjson lua-yaml lua-luaossl lua-sql-sqlite3 \
  lua-expat procps bsdutils util-linux
BENCH_PACKAGES = $(TEST_PACKAGES) strace g++ libtbb-dev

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
  bench-lab soak explore explore-asan test-modes test-plain test-ports packages test-with test-programs \
  spec-programs run-specs run-modes run-stress run-explorer

packages:
	@spec/need.sh $(sort $(TEST_PACKAGES) $(BENCH_PACKAGES) $(MORE))

demo:
	@spec/need.sh $(BUILD_PACKAGES) lua-filesystem
	@$(AGAIN) module
	@$(WITH_MODULE) $(LUA) examples/wordcount.lua

# The specs run with the library's assertions on. A user's build, in $(BUILD) itself, has none.
CHECKED = PARTS=yes BUILD=$(BUILD)/checked CPPFLAGS=-DEXECUTORS_ASSERT CFLAGS='-O1 -g'

test:
	@spec/need.sh $(TEST_PACKAGES)
	@$(AGAIN) module
	@$(AGAIN) run-specs $(CHECKED)

test-modes:
	@spec/need.sh $(TEST_PACKAGES)
	@$(AGAIN) run-modes $(CHECKED)

# The instrumented builds run the Lua specs in spec/c/launcher.c, since lua5.4 is not instrumented.
SANITIZE = -O1 -g -fno-omit-frame-pointer -DEXECUTORS_SANITIZE -DEXECUTORS_ASSERT
ASAN = PARTS=yes BUILD=$(BUILD)/asan \
  CFLAGS='$(SANITIZE) -fsanitize=address,undefined -fno-sanitize-recover=all'
TSAN = PARTS=yes BUILD=$(BUILD)/tsan CFLAGS='$(SANITIZE) -fsanitize=thread'
LIGHT = SPEC_ARGS=--exclude-tags=stock,slow
test-asan test-tsan: export SPEC_SANITIZED = 1
# gcc 12's leak checker guesses where a loaded module's thread-locals lie, and at some addresses
# crashes on its guess.
export ASAN_OPTIONS = allocator_may_return_null=1 intercept_tls_get_addr=0
export TSAN_OPTIONS = halt_on_error=1 allocator_may_return_null=1 die_after_fork=0 atexit_sleep_ms=0

test-asan:
	@spec/need.sh $(TEST_PACKAGES)
	@$(AGAIN) run-specs $(ASAN) $(LIGHT) SPEC_LUA=$(abspath $(BUILD))/asan/launcher

# TSan holds signals back from loops that call nothing, so the Lua specs use the count hook there.
# The C specs and the stress test keep the signal.
test-tsan:
	@spec/need.sh $(TEST_PACKAGES)
	@LAUNCHER_NO_SIGNAL=1 $(AGAIN) run-specs $(TSAN) $(LIGHT),signal,serial \
	  SPEC_LUA=$(abspath $(BUILD))/tsan/launcher

test-posix:
	@spec/need.sh $(TEST_PACKAGES)
	@$(AGAIN) run-specs PARTS=yes BUILD=$(BUILD)/posix CFLAGS='-O1 -g' \
	  CPPFLAGS='-DEXECUTORS_POSIX -DEXECUTORS_ASSERT' SPEC_ARGS=--exclude-tags=linux,slow

# As by a compiler with none of gcc's extensions, and for a Lua whose chunks the library cannot read.
# Only some files, since in the others busted's environment would have to cross whole.
# For such a compiler glibc writes HUGE_VAL as a number out of range.
test-plain:
	@spec/need.sh $(TEST_PACKAGES) clang
	@$(AGAIN) run-specs BUILD=$(BUILD)/plain CC=clang C_SPECS= \
	  CFLAGS='-O0 -pedantic -fgnuc-version=0 -Wno-literal-range -fvisibility=default' \
	  CPPFLAGS='-DEXECUTORS_UNKNOWN_LUA -DEXECUTORS_ASSERT' SPEC_ARGS=--exclude-tags=slow,bytecode \
	  LUA_SPECS='$(call specs_named,differential docs examples fork_join futures stealing)'

# PORTS picks some of the targets, and PORT_STRESS_SECONDS adds the stress test.
test-ports:
	@spec/need.sh $(TEST_PACKAGES)
	@spec/ports/run.sh $(PORTS)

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
	java spec/jdk/StageRecorder.java $(SEED) $(TRACES) > $(BUILD)/stages.jsonl
	@$(WITH_MODULE) $(LUA) spec/jdk/stages.lua $(BUILD)/stages.jsonl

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

# With that threshold glibc keeps no large freed block, which would count as growth.
soak:
	@spec/need.sh $(TEST_PACKAGES)
	@$(AGAIN) module
	@$(WITH_MODULE) MALLOC_MMAP_THRESHOLD_=65536 $(LUA) spec/stress/soak.lua $(SOAK_SECONDS) $(SEED)

# LUA55 is the folder of a Lua 5.5, such as `spec/ports/run.sh --lua-5.5` installs and prints.
bench:
	@spec/need.sh $(BENCH_PACKAGES)
	@$(AGAIN) module $(SPEC_MODULES) $(addprefix $(BUILD)/,bench-engine bench-tbb handle_floor.so)
	$(if $(LUA55),@$(AGAIN) module BUILD=$(BUILD)/lua55 LUA_CFLAGS=-I$(LUA55)/include)
	@$(WITH_MODULE) BUILD=$(BUILD) LUA55=$(LUA55) $(LUA) spec/bench/run.lua $(ONLY)

$(BUILD)/handle_floor.so: spec/bench/handle_floor.c
	$(CC) -Wall -Wextra $(WERROR) $(CFLAGS) $(LUA_CFLAGS) -fPIC $(SHARED_LDFLAGS) $< -o $@

$(BUILD)/bench-engine: $(BUILD)/spec/bench/engine.o $(BUILD)/libexecutors.a
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LUA_LIBS) $(SYSTEM_LIBS) -o $@

$(BUILD)/bench-tbb: spec/bench/with_tbb.cpp spec/bench/engine.h
	@mkdir -p $(@D)
	$(CXX) -Wall -Wextra $(WERROR) $(CFLAGS) $(LDFLAGS) $< -ltbb -o $@

bench-lab:
	@spec/need.sh $(BUILD_PACKAGES)
	@$(AGAIN) module
	@$(WITH_MODULE) $(LUA) spec/bench/lab.lua

EXE = $(if $(filter windows,$(SYSTEM)),.exe)
# These are about forks and signals.
POSIX_C_SPECS = spec/c/daemon_spec.c spec/c/guest_spec.c spec/c/process_spec.c
C_SPECS = $(patsubst spec/c/%.c,$(BUILD)/%$(EXE), \
  $(filter-out $(if $(EXE),$(POSIX_C_SPECS)),$(wildcard spec/c/*_spec.c)))
SPEC_MODULES = $(patsubst %,$(BUILD)/%$(suffix $(MODULE)),spec_native spec_plugin)
C_SUPPORT = $(BUILD)/spec/c/ledger.o $(BUILD)/spec/c/threads.o $(BUILD)/spec/c/longjmp.o
SPEC_LUA ?= $(LUA)
LINK_PROGRAM = $(CC) $(CFLAGS) $(LDFLAGS) $(if $(EXE),-static-libgcc,-rdynamic) $^ $(LUA_LIBS) \
  $(SYSTEM_LIBS) -o $@ -Wl,--wrap=thread_start,--wrap=thread_join,--wrap=thread_detach

$(BUILD)/spec/%.o: LIBRARY_CFLAGS += $(if $(EXE),,-D_POSIX_C_SOURCE=200809L)

$(BUILD)/joined.o: src/executors.c | scripts
	@mkdir -p $(@D)
	printf '#include "%s"\n' $(JOINED_SOURCES:src/%=%) > $(@:.o=.c)
	$(CC) $(LIBRARY_CFLAGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c $(@:.o=.c) -o $@

$(BUILD)/spec_%$(suffix $(MODULE)): spec/support/%.c
	@mkdir -p $(@D)
	$(CC) -Wall -Wextra $(WERROR) $(LUA_CFLAGS) $(LDFLAGS) -fPIC \
	  $(SHARED_LDFLAGS) $< $(SHARED_LIBS) -o $@

$(BUILD)/%_spec$(EXE): $(BUILD)/spec/c/%_spec.o $(BUILD)/spec/c/check.o $(C_SUPPORT) $(PART_OBJECTS)
	$(LINK_PROGRAM)

$(BUILD)/launcher$(EXE): $(BUILD)/spec/c/launcher.o $(C_SUPPORT) $(PART_OBJECTS)
	$(LINK_PROGRAM)

$(BUILD)/stress-test$(EXE): $(BUILD)/spec/stress/stress.o $(C_SUPPORT) $(PART_OBJECTS)
	$(LINK_PROGRAM)

$(BUILD)/explorer: $(patsubst %.c,$(BUILD)/%.o,$(wildcard spec/stress/explore*.c)) $(C_SUPPORT) \
  $(PART_OBJECTS)
	$(LINK_PROGRAM)

# Each plugin has a copy of the library of its own.
$(BUILD)/plugin-%.so: $(BUILD)/spec/plugins/plugin.o $(PART_OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -shared $^ $(LUA_LIBS) $(SYSTEM_LIBS) -o $@

$(BUILD)/plugin-loader: $(BUILD)/spec/plugins/loader.o $(BUILD)/spec/c/check.o \
  | $(BUILD)/plugin-a.so $(BUILD)/plugin-b.so
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(SYSTEM_LIBS) -o $@

PLUGIN_SPEC = $(if $(C_SPECS),$(BUILD)/plugin-loader)

spec-programs: module $(SPEC_MODULES) $(C_SPECS)
test-programs: spec-programs $(BUILD)/launcher $(BUILD)/stress-test $(BUILD)/explorer

specs_named = $(foreach name,$(1),$(wildcard spec/*/$(name)_spec.lua))

# The slowest come first, since the suites run side by side.
SLOWEST_SPECS = $(call specs_named,differential memory)
LUA_SPECS = $(SLOWEST_SPECS) $(filter-out $(SLOWEST_SPECS) spec/ports/%,$(call specs_named,*))
# These are about processes, files or simulations, so a mode would change nothing in them.
API_SPECS = $(filter-out spec/lab/% spec/docs/% spec/process/% \
  $(call specs_named,all_asleep commands deadlocks differential simulate),$(LUA_SPECS))

run-specs: spec-programs $(PLUGIN_SPEC) $(if $(filter %/launcher,$(SPEC_LUA)),$(BUILD)/launcher)
	@$(WITH_MODULE) LUA=$(SPEC_LUA) JOBS=$(JOBS) PLUGIN_A=$(BUILD)/plugin-a.so \
	  PLUGIN_B=$(BUILD)/plugin-b.so spec/totals.sh \
	  $(filter %/faults_spec,$(C_SPECS)) \
	  $(foreach file,$(LUA_SPECS),'$(SPEC_LUA) spec/support/run.lua $(SPEC_ARGS) $(file)') \
	  $(filter-out %/faults_spec,$(C_SPECS)) $(PLUGIN_SPEC)

run-modes: module $(SPEC_MODULES) $(BUILD)/launcher
	@$(WITH_MODULE) LUA=$(LUA) JOBS=$(JOBS) spec/totals.sh \
	  'env SPEC_SEED=$(SEED) $(LUA) spec/support/run.lua --exclude-tags=slow,realtime $(API_SPECS)' \
	  'env LAUNCHER_MANUAL=1 $(BUILD)/launcher spec/support/run.lua --exclude-tags=slow,threads $(API_SPECS)'

run-stress: $(BUILD)/stress-test$(EXE)
	@$(EMULATOR) $< spec/stress/driver.lua $(STRESS_SECONDS) $(SEED)

# Its threads run one at a time, and switch many times faster on one processor than between two.
run-explorer: $(BUILD)/explorer
	@taskset -c $$(taskset -cp $$$$ | grep -o '[0-9]*$$') $< $(SEED) $(SCENARIOS)

.SECONDARY:
-include $(wildcard $(BUILD)/spec/*/*.d $(PART_OBJECTS:.o=.d))
