# make, make install and make uninstall need only a C compiler and Lua's headers.
# make demo, make test and the other checks (spec/checks.mk) install what they lack.

VERSION := $(shell sed -n 's/^.define EXECUTORS_VERSION_[A-Z]* //p' src/executors.h | paste -sd. -)

BUILD ?= build
LUA_VERSION ?= 5.4
LUA ?= lua$(LUA_VERSION)
CFLAGS ?= -O2 -g
# Lua's name for pkg-config, here and in the executors.pc that is installed.
LUA_PACKAGE ?= lua$(LUA_VERSION)
LUA_CFLAGS ?= $(shell pkg-config --cflags $(LUA_PACKAGE) 2>/dev/null || \
  echo -I/usr/include/lua$(LUA_VERSION))
# Only a DLL and the test programs are linked to Lua. The rest use their host's.
LUA_LIBS ?= $(shell pkg-config --libs $(LUA_PACKAGE))

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
LUA_MODULE_DIR ?= $(PREFIX)/share/lua/$(LUA_VERSION)
LUA_CMODULE_DIR ?= $(PREFIX)/lib/lua/$(LUA_VERSION)

MACHINE := $(shell $(CC) -dumpmachine)
ifneq ($(findstring mingw,$(MACHINE))$(findstring windows,$(MACHINE)),)
  SYSTEM = windows
  MODULE = executors.dll
  SHARED = libexecutors.dll
  SYSTEM_CFLAGS = -DEXECUTORS_BUILD_DLL
  SHARED_LDFLAGS = -shared -static-libgcc
  SHARED_LIBS = $(LUA_LIBS)
else
  SYSTEM = posix
  MODULE = executors.so
  SYSTEM_CFLAGS = -pthread -fPIC -fvisibility=hidden
  SYSTEM_LIBS = -pthread -lm -ldl
  ifneq ($(findstring apple,$(MACHINE))$(findstring macos,$(MACHINE)),)
    SHARED = libexecutors.1.dylib
    SHARED_LINK = libexecutors.dylib
    SHARED_NAME = -Wl,-install_name,@rpath/$(SHARED)
    PC_RPATH = -Wl,-rpath,$${libdir}
    SHARED_LDFLAGS = -shared -undefined dynamic_lookup
  else
    SHARED = libexecutors.so.1
    SHARED_LINK = libexecutors.so
    SHARED_NAME = -Wl,-soname,$(SHARED)
    SYSTEM_CFLAGS += -fno-plt
    SHARED_LDFLAGS = -shared
  endif
endif

# -fexceptions lets the errors of a Lua built as C++ pass through.
LIBRARY_CFLAGS = -std=c11 -Wall -Wextra $(WERROR) -Isrc $(LUA_CFLAGS) $(SYSTEM_CFLAGS) -fexceptions

# src/executors.c lists the sources, and is the library. With PARTS=yes each source is compiled by
# itself instead, which is quicker after a change, and lets the specs reach the inner functions.
# JOINED=yes makes one part of all but src/platform, which halves the time of a first build.
SOURCES := $(shell sed -n 's|^.include "\(.*\.c\)".*|src/\1|p' src/executors.c)
OTHER_SYSTEMS = $(foreach other,$(filter-out $(SYSTEM),posix windows web),src/platform/$(other)/%)
JOINED_SOURCES = $(if $(JOINED),$(filter-out src/platform/%,$(SOURCES)))
PART_OBJECTS = $(if $(JOINED),$(BUILD)/joined.o) \
  $(patsubst %.c,$(BUILD)/%.o,$(filter-out $(OTHER_SYSTEMS) $(JOINED_SOURCES),$(SOURCES)))
OBJECTS = $(if $(PARTS),$(PART_OBJECTS),$(BUILD)/src/executors.o)
# The lab's C module is apart from the library, so that no engine links it.
LAB_MODULE = executors/lab/simulator$(suffix $(MODULE))
LUA_MODULES = $(patsubst %,executors/%.lua,meta copas cqueues luv) \
  $(patsubst lua/%,%,$(wildcard lua/executors/lab/*.lua))

.PHONY: all module amalgamation scripts install install-module uninstall clean
.DELETE_ON_ERROR:

all: module $(BUILD)/libexecutors.a $(BUILD)/$(SHARED)
module: $(BUILD)/$(MODULE) $(BUILD)/$(LAB_MODULE)

$(BUILD)/%.o: %.c | scripts
	@mkdir -p $(@D)
	$(CC) $(LIBRARY_CFLAGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c $< -o $@

# The header is written only when it would change, so a clean checkout may be read-only.
SCRIPTS_TEXT = awk -f src/lua_api/scripts_text.awk $(sort $(wildcard lua/executors/builtin/*.lua))
src/lua_api/scripts_text.h: scripts ;
scripts:
	@$(SCRIPTS_TEXT) | cmp -s - src/lua_api/scripts_text.h || \
	  $(SCRIPTS_TEXT) > src/lua_api/scripts_text.h

$(BUILD)/$(MODULE): $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) $(SHARED_LDFLAGS) $^ $(SHARED_LIBS) $(SYSTEM_LIBS) -o $@

$(BUILD)/$(LAB_MODULE): $(BUILD)/src/lab/module.o
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) $(SHARED_LDFLAGS) $^ $(SHARED_LIBS) $(SYSTEM_LIBS) -o $@

$(BUILD)/$(SHARED): $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) $(SHARED_LDFLAGS) $(SHARED_NAME) $^ $(SHARED_LIBS) $(SYSTEM_LIBS) -o $@

$(BUILD)/libexecutors.a: $(BUILD)/src/executors.o
	rm -f $@
	$(AR) rcs $@ $^

amalgamation: scripts
	mkdir -p $(BUILD)/amalgamation
	cp src/executors.h $(BUILD)/amalgamation
	(cd src && awk -f amalgamate.awk) > $(BUILD)/amalgamation/executors.c

install-module: module
	install -d "$(DESTDIR)$(LUA_CMODULE_DIR)/executors/lab" "$(DESTDIR)$(LUA_MODULE_DIR)/executors/lab"
	install -m 755 $(BUILD)/$(LAB_MODULE) "$(DESTDIR)$(LUA_CMODULE_DIR)/executors/lab"
	install -m 755 $(BUILD)/$(MODULE) "$(DESTDIR)$(LUA_CMODULE_DIR)"
	for file in $(LUA_MODULES); do \
	  install -m 644 lua/$$file "$(DESTDIR)$(LUA_MODULE_DIR)/$$file" || exit 1; \
	done

# executors.pc finds the prefix from its own place, so that the installed tree can be moved.
PC_PREFIX = $$(echo "$(LIBDIR)" | sed -e '\|^$(PREFIX)/|!{s|.*|$(PREFIX)|;b' -e '}' \
  -e 's|^$(PREFIX)/||; s|[^/][^/]*|..|g; s|^|$${pcfiledir}/../|')

install: all install-module
	install -d "$(DESTDIR)$(BINDIR)" "$(DESTDIR)$(INCLUDEDIR)" "$(DESTDIR)$(LIBDIR)/pkgconfig"
	sed '1s/lua5.4/lua$(LUA_VERSION)/' lua/executors-lab > $(BUILD)/executors-lab
	install -m 755 $(BUILD)/executors-lab "$(DESTDIR)$(BINDIR)"
	install -m 644 src/executors.h "$(DESTDIR)$(INCLUDEDIR)"
	install -m 644 $(BUILD)/libexecutors.a "$(DESTDIR)$(LIBDIR)"
	install -m 755 $(BUILD)/$(SHARED) "$(DESTDIR)$(LIBDIR)"
	$(if $(SHARED_LINK),ln -sf $(SHARED) "$(DESTDIR)$(LIBDIR)/$(SHARED_LINK)")
	sed -e "s|@PREFIX@|$(PC_PREFIX)|; s|@LIBDIR@|$(LIBDIR)|; s|@INCLUDEDIR@|$(INCLUDEDIR)|" \
	  -e '/^[a-z]*dir=/s|=$(PREFIX)/|=$${prefix}/|' \
	  -e 's|@VERSION@|$(VERSION)|; s|@LUA_PACKAGE@|$(LUA_PACKAGE)|' \
	  -e 's|@RPATH@|$(if $(PC_RPATH), $(PC_RPATH))|' \
	  src/executors.pc.in > "$(DESTDIR)$(LIBDIR)/pkgconfig/executors.pc"

uninstall:
	rm -f "$(DESTDIR)$(LUA_CMODULE_DIR)/$(MODULE)" "$(DESTDIR)$(BINDIR)/executors-lab" \
	  "$(DESTDIR)$(LUA_CMODULE_DIR)/$(LAB_MODULE)" "$(DESTDIR)$(INCLUDEDIR)/executors.h"
	for file in libexecutors.a $(SHARED) $(SHARED_LINK) pkgconfig/executors.pc; do \
	  rm -f "$(DESTDIR)$(LIBDIR)/$$file"; \
	done
	for file in $(LUA_MODULES); do rm -f "$(DESTDIR)$(LUA_MODULE_DIR)/$$file"; done
	-rmdir "$(DESTDIR)$(LUA_MODULE_DIR)/executors/lab" "$(DESTDIR)$(LUA_MODULE_DIR)/executors"
	-rmdir "$(DESTDIR)$(LUA_CMODULE_DIR)/executors/lab" "$(DESTDIR)$(LUA_CMODULE_DIR)/executors"

clean:
	rm -rf $(BUILD)

-include $(OBJECTS:.o=.d) $(BUILD)/src/lab/module.d
-include spec/checks.mk
