# Needs SDL2 and an installed executors; set PKG_CONFIG_PATH if pkg-config does not find it.
# `make` builds ./game. `make check` flies a fixed course with no display, and saves frame.bmp.

CFLAGS ?= -O2 -g
PACKAGES = executors sdl2

game: $(wildcard *.c *.h)
	$(CC) -std=c11 -Wall -Wextra $(CFLAGS) $(shell pkg-config --cflags $(PACKAGES)) $(wildcard *.c) \
	  $(LDFLAGS) $(shell pkg-config --libs $(PACKAGES)) -lm \
	  -Wl,-rpath,$(shell pkg-config --variable=libdir executors) -o $@

check: game
	SDL_VIDEODRIVER=dummy ./game --course frame.bmp

clean:
	rm -f game frame.bmp

.PHONY: check clean
