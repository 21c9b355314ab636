# `make` builds the testbench and runs every program through the driver. It needs Verilator 5 and a
# C++17 compiler. The compiler is called directly, as Verilator's makefiles refuse paths with spaces.

# If Diastole installed its own Verilator and compiler, they serve when the PATH has none.
INSTALLED := $(or $(DIASTOLE_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/diastole)/tools
VERILATOR ?= $(or $(shell command -v verilator),$(INSTALLED)/bin/verilator_bin)
ifeq ($(notdir $(lastword $(VERILATOR))),verilator_bin)
export VERILATOR_ROOT := $(shell dirname "$(VERILATOR)")/../share/verilator
endif
ifeq ($(shell command -v $(firstword $(CXX))),)
CXX := "$(shell find "$$(dirname "$(VERILATOR)")" -name '*-conda-*-g++' \
	-o -name '*-apple-darwin*-clang++' 2> /dev/null | head -n 1)"
endif

OPTIMIZE ?= -O1
# The model is compiled as this many units, since each one parses Verilator's headers again.
UNITS ?= 4
# An SRAM's loop over its bytes builds faster rolled, which older Verilators cannot simulate.
UNROLL = $(shell "$(VERILATOR)" --version 2> /dev/null | awk '{ print ($$2 >= 5.036 ? 1 : 1024) }')
RUNTIME = $(shell "$(VERILATOR)" --getenv VERILATOR_ROOT)/include
COMPILE = $(CXX) -std=gnu++17 -I. -Ibuild -Idriver -isystem "$(RUNTIME)" -isystem "$(RUNTIME)/vltstd"
MODEL = $(patsubst %,build/model%.o,$(shell seq $(UNITS)))

.PHONY: test clean
.DELETE_ON_ERROR:
test: build/testbench
	build/testbench

clean:
	rm -rf build

build/verilated.stamp: diastole_top.v
	@{ "$(VERILATOR)" --version && $(CXX) --version; } > /dev/null 2>&1 || { \
		echo 'The testbench needs Verilator 5 and a C++17 compiler. Put them on the PATH,' \
			'set VERILATOR= and CXX=, or run `diastole doctor --install`.' >&2; exit 1; }
	rm -rf build
	"$(VERILATOR)" --cc -O3 --x-assign fast --x-initial unique -Wno-fatal -Wno-lint -Wno-style \
		--output-split 20000 --output-split-cfuncs 2000 --unroll-count $(UNROLL) \
		--prefix Vtop --top-module diastole_top -Mdir build $<
	touch $@

build/testbench: $(MODEL) build/startup.o build/library.o build/main.o build/driver.o
	$(CXX) $^ -pthread -o $@

build/model%.o: build/verilated.stamp
	ls -S build/Vtop*.cpp | grep -v __Slow | \
		awk 'NR % $(UNITS) + 1 == $* { print "#include <" $$0 ">" }' > $(@:.o=.cpp)
	$(COMPILE) $(OPTIMIZE) -w -c $(@:.o=.cpp) -o $@

# Code that runs once is not worth optimizing.
build/startup.o: build/verilated.stamp
	printf '#include <%s>\n' build/Vtop*__Slow.cpp > $(@:.o=.cpp)
	$(COMPILE) -O0 -w -c $(@:.o=.cpp) -o $@

build/library.o: build/verilated.stamp
	printf '#include <%s>\n' verilated.cpp verilated_threads.cpp > $(@:.o=.cpp)
	$(COMPILE) $(OPTIMIZE) -w -c $(@:.o=.cpp) -o $@

build/main.o: testbench/main.cpp $(wildcard testbench/*.h driver/*.h) build/verilated.stamp
	$(COMPILE) $(OPTIMIZE) -Wall -c $< -o $@

build/driver.o: driver/diastole.c $(wildcard driver/*.h) build/verilated.stamp
	$(CXX) -x c -std=c99 -ffreestanding -pedantic -Wall -Wextra -O2 -c $< -o $@
