VERSION = 1.0.0
ABI = 1
BUILD ?= build
LUA ?= lua5.4
CFLAGS ?= -O2 -g
LUA_CFLAGS ?= $(shell pkg-config --cflags lua5.4)

# -fexceptions lets the errors of a Lua built as C++ pass through.
BASE_CFLAGS = -std=c11 -D_POSIX_C_SOURCE=200809L -pthread -Wall -Wextra -Isrc $(LUA_CFLAGS)
LIBRARY_CFLAGS = $(BASE_CFLAGS) -I$(BUILD) -fPIC -fvisibility=hidden -fno-plt -fexceptions

SOURCES = $(wildcard src/*/*.c)
OBJECTS = $(SOURCES:%.c=$(BUILD)/%.o)
SCRIPTS = $(wildcard lua/executors/builtin/*.lua)

all: $(BUILD)/executors.so

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(LIBRARY_CFLAGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c $< -o $@

$(BUILD)/src/binding/scripts.o: $(BUILD)/scripts.inc
$(BUILD)/scripts.inc: $(SCRIPTS)
	@mkdir -p $(@D)
	@{ echo 'static const Script SCRIPTS[] = {'; \
	  for script in $^; do \
	    echo "{\"$$(basename $$script .lua)\", (const unsigned char[]){"; \
	    od -An -v -tu1 $$script | sed 's/[0-9][0-9]*/&,/g'; \
	    echo '0}},'; \
	  done; echo '{0}};'; } > $@

$(BUILD)/executors.so: $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -pthread -Wl,-z,nodelete $^ -lm -o $@

-include $(OBJECTS:.o=.d)
