# make, make install and make uninstall need only a C compiler and Lua's headers.
# make demo, make test and the other checks (spec/checks.mk) install what they lack.

VERSION = 1.0.0
SONAME = libexecutors.so.1

BUILD ?= build
LUA ?= lua5.4
CFLAGS ?= -O2 -g
# Lua's name for pkg-config, here and in the executors.pc that is installed.
LUA_PACKAGE ?= lua5.4
LUA_CFLAGS ?= $(shell pkg-config --cflags $(LUA_PACKAGE) 2>/dev/null || echo -I/usr/include/lua5.4)
OBJCOPY ?= objcopy

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
LUA_MODULE_DIR ?= $(PREFIX)/share/lua/5.4
LUA_CMODULE_DIR ?= $(PREFIX)/lib/lua/5.4

BASE_CFLAGS = -std=c11 -D_POSIX_C_SOURCE=200809L -pthread -Wall -Wextra $(WERROR) -Isrc \
  $(LUA_CFLAGS)
# -fexceptions lets the errors of a Lua built as C++ pass through.
LIBRARY_CFLAGS = $(BASE_CFLAGS) -I$(BUILD) -fPIC -fvisibility=hidden -fno-plt -fexceptions
# Lua's symbols come from the host. The signal handler outlives every state, hence nodelete.
SHARED_LDFLAGS = -shared -pthread -Wl,-z,nodelete

SOURCES = $(wildcard src/*/*.c)
OBJECTS = $(SOURCES:%.c=$(BUILD)/%.o)
BUILTIN_SCRIPTS = $(wildcard lua/executors/builtin/*.lua)
LUA_MODULES = executors/meta.lua $(patsubst lua/%,%,$(wildcard lua/executors/lab/*.lua))

.PHONY: all module install install-module uninstall clean
.DELETE_ON_ERROR:

all: module $(BUILD)/libexecutors.a $(BUILD)/$(SONAME)
module: $(BUILD)/executors.so

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(LIBRARY_CFLAGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c $< -o $@

$(BUILD)/src/binding/scripts.o: $(BUILD)/scripts.inc
$(BUILD)/scripts.inc: $(BUILTIN_SCRIPTS)
	@mkdir -p $(@D)
	@{ echo 'static const Script SCRIPTS[] = {'; \
	  for script in $^; do \
	    echo "{\"$$(basename $$script .lua)\", (const unsigned char[]){"; \
	    od -An -v -tu1 $$script | sed 's/[0-9][0-9]*/&,/g'; \
	    echo '0}},'; \
	  done; echo '{0}};'; } > $@

$(BUILD)/executors.so: $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) $(SHARED_LDFLAGS) $^ -lm -o $@

$(BUILD)/$(SONAME): $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) $(SHARED_LDFLAGS) -Wl,-soname,$(SONAME) $^ -lm -o $@

# One object with its inner names made local, so that none can collide with the host's.
$(BUILD)/libexecutors.a: $(OBJECTS)
	$(LD) -r $^ -o $(BUILD)/executors.o
	$(OBJCOPY) --localize-hidden $(BUILD)/executors.o
	rm -f $@
	$(AR) rcs $@ $(BUILD)/executors.o

install-module: module
	install -d "$(DESTDIR)$(LUA_CMODULE_DIR)" "$(DESTDIR)$(LUA_MODULE_DIR)/executors/lab"
	install -m 755 $(BUILD)/executors.so "$(DESTDIR)$(LUA_CMODULE_DIR)"
	for file in $(LUA_MODULES); do \
	  install -m 644 lua/$$file "$(DESTDIR)$(LUA_MODULE_DIR)/$$file" || exit 1; \
	done

install: all install-module
	install -d "$(DESTDIR)$(BINDIR)" "$(DESTDIR)$(INCLUDEDIR)" "$(DESTDIR)$(LIBDIR)/pkgconfig"
	install -m 755 lua/executors-lab "$(DESTDIR)$(BINDIR)"
	install -m 644 src/executors.h "$(DESTDIR)$(INCLUDEDIR)"
	install -m 644 $(BUILD)/libexecutors.a "$(DESTDIR)$(LIBDIR)"
	install -m 755 $(BUILD)/$(SONAME) "$(DESTDIR)$(LIBDIR)"
	ln -sf $(SONAME) "$(DESTDIR)$(LIBDIR)/libexecutors.so"
	sed -e 's|@PREFIX@|$(PREFIX)|; s|@LIBDIR@|$(LIBDIR)|; s|@INCLUDEDIR@|$(INCLUDEDIR)|' \
	  -e 's|@VERSION@|$(VERSION)|; s|@LUA_PACKAGE@|$(LUA_PACKAGE)|' \
	  src/executors.pc.in > "$(DESTDIR)$(LIBDIR)/pkgconfig/executors.pc"

uninstall:
	rm -f "$(DESTDIR)$(LUA_CMODULE_DIR)/executors.so" "$(DESTDIR)$(BINDIR)/executors-lab" \
	  "$(DESTDIR)$(INCLUDEDIR)/executors.h"
	for file in libexecutors.a libexecutors.so $(SONAME) pkgconfig/executors.pc; do \
	  rm -f "$(DESTDIR)$(LIBDIR)/$$file"; \
	done
	for file in $(LUA_MODULES); do rm -f "$(DESTDIR)$(LUA_MODULE_DIR)/$$file"; done
	-rmdir "$(DESTDIR)$(LUA_MODULE_DIR)/executors/lab" "$(DESTDIR)$(LUA_MODULE_DIR)/executors"

clean:
	rm -rf $(BUILD)

-include $(OBJECTS:.o=.d)
-include spec/checks.mk
