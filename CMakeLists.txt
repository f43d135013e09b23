cmake_minimum_required(VERSION 3.22)
project(rdmux VERSION 0.1.0 DESCRIPTION "RDMA without the hardware" LANGUAGES C)

option(RDMUX_LTO "Optimise at link time" ON)
option(RDMUX_WERROR "Treat warnings in src/ as errors" OFF)
option(RDMUX_TESTS "Build the tests and benchmarks" ON)
set(RDMUX_SANITIZE "" CACHE STRING "Sanitizers to build with: address,undefined or thread")

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

include(cmake/Compiler.cmake)
include(cmake/Layout.cmake)

add_subdirectory(src)
if(NOT CMAKE_CROSSCOMPILING AND NOT RDMUX_SANITIZE) # the page is made by running the command
	add_subdirectory(man)
endif()
include(cmake/Package.cmake)

if(RDMUX_TESTS)
	enable_testing()
	include(cmake/Tests.cmake)
	add_subdirectory(tests)
	if(NOT RDMUX_SANITIZE) # these run under no sanitizer
		add_subdirectory(bench)
		add_subdirectory(examples/dc)
	endif()
endif()
