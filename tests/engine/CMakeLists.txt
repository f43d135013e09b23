# Tests of internals: rdmux_add_test(<name> SOURCES <file>... LIBRARIES rdmux_core)
