# Needs SDL2 and an installed executors; set PKG_CONFIG_PATH if pkg-config does not find it.
# `make` builds ./game. `make check` flies a fixed course with no display, and saves frame.bmp.
# It then flies it twice with no threads: those runs must agree in every frame, and end in frame.bmp.

CFLAGS ?= -O2 -g
PACKAGES = executors sdl2

game: $(wildcard *.c *.h)
	$(CC) -std=c11 -Wall -Wextra $(CFLAGS) $(shell pkg-config --cflags $(PACKAGES)) $(wildcard *.c) \
	  $(LDFLAGS) $(shell pkg-config --libs $(PACKAGES)) -lm \
	  -Wl,-rpath,$(shell pkg-config --variable=libdir executors) -o $@

check: export SDL_VIDEODRIVER = dummy
check: game
	./game --course frame.bmp
	./game --course manual.bmp --threads 0 > first.txt
	./game --course manual.bmp --threads 0 > second.txt
	grep -Fx "$$(grep checksum first.txt)" second.txt
	cmp frame.bmp manual.bmp

clean:
	rm -f game frame.bmp manual.bmp first.txt second.txt

.PHONY: check clean
