# Instructions, unlike time, are the same in every run. Only an optimised build has a budget.
if(CMAKE_BUILD_TYPE STREQUAL Debug OR NOT RDMUX_LTO OR RDMUX_SANITIZE)
	return()
endif()

rdmux_add_test(instructions SOURCES instructions.c libfabric.c stepper.c verbs.c ../stress/rc.c
	LIBRARIES all_interfaces ofi_fixture VARIANTS map LABELS stock)
target_compile_options(test_instructions PRIVATE -O2)
