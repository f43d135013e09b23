# How every C file of the project is compiled.

if(NOT CMAKE_BUILD_TYPE)
	set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wno-unused-parameter)
include_directories(${PROJECT_SOURCE_DIR}/src)

# For src/ only.
set(RDMUX_STRICT_WARNINGS
	-Wformat=2
	-Wimplicit-fallthrough
	-Wmissing-prototypes
	-Wold-style-definition
	-Wpointer-arith
	-Wshadow
	-Wstrict-prototypes
	-Wundef
	-Wvla
	-Wwrite-strings
	$<$<C_COMPILER_ID:GNU>:-Wduplicated-cond>
	$<$<C_COMPILER_ID:GNU>:-Wlogical-op>
	$<$<BOOL:${RDMUX_WERROR}>:-Werror>
)

if(RDMUX_SANITIZE)
	set(RDMUX_LTO OFF)
	add_compile_options(-fsanitize=${RDMUX_SANITIZE} -fno-sanitize-recover=all
		-fno-omit-frame-pointer -O1 -UNDEBUG)
	add_link_options(-fsanitize=${RDMUX_SANITIZE})
	# ThreadSanitizer does not model fences. Ours order memory shared with other processes,
	# which it cannot see either.
	add_compile_options($<$<C_COMPILER_ID:GNU>:-Wno-tsan>)
endif()
