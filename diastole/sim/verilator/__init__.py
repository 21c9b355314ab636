"""Running programs on the RTL: the toolchain, the builds and the testbench."""
