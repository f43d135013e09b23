set(CMAKE_INTERPROCEDURAL_OPTIMIZATION ${RDMUX_LTO})
add_compile_options(${RDMUX_STRICT_WARNINGS})

pkg_check_modules(SODIUM REQUIRED libsodium)
find_library(SODIUM_ARCHIVE libsodium.a HINTS ${SODIUM_LIBDIR} REQUIRED)

# util, transport and engine. Tests of internals link these objects; all else links librdmux.so.
add_library(rdmux_core OBJECT)
target_include_directories(rdmux_core SYSTEM PUBLIC ${SODIUM_INCLUDE_DIRS})
target_link_libraries(rdmux_core PUBLIC ${SODIUM_ARCHIVE} Threads::Threads)
if(RDMUX_LTO AND CMAKE_C_COMPILER_ID STREQUAL GNU)
	# So that a test links without optimising the whole engine again.
	target_compile_options(rdmux_core PRIVATE -ffat-lto-objects)
endif()
add_subdirectory(util)
add_subdirectory(transport)
add_subdirectory(engine)

rdmux_add_library(rdmux_engine FILE librdmux.so VERSION_SCRIPT librdmux.map LIBRARIES rdmux_core)

add_subdirectory(cli)

# Front ends
add_subdirectory(scif)
add_subdirectory(verbs)
add_subdirectory(ofi)
