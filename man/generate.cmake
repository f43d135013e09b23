# usage: cmake -D RDMUX=<command> -D VERSION=<version> -D OUTPUT=<file> -P generate.cmake
#
# Fills rdmux.1.in from `rdmux --help`, which walks the tables of commands and settings. There an
# entry is a line indented by two spaces, and its description a line indented by more.

execute_process(COMMAND ${RDMUX} --help OUTPUT_VARIABLE help COMMAND_ERROR_IS_FATAL ANY)
string(REPLACE "\\" "\\e" help "${help}")
string(REPLACE "-" "\\-" help "${help}")
string(REGEX REPLACE "\n   +" "\n\\\\&" help "${help}")
string(REGEX REPLACE "\n  ([^\n]+)" "\n.TP\n\\\\fB\\1\\\\fR" help "${help}")
string(REPLACE "  (RDMUX_" "\\fR  (RDMUX_" help "${help}")

if(NOT help MATCHES "\nUsage:\n(.+)\n\nOptions[^\n]*\n(.+)\n$")
	message(FATAL_ERROR "rdmux --help has no lists under \"Usage:\" and \"Options\"")
endif()
set(COMMANDS "${CMAKE_MATCH_1}")
set(OPTIONS "${CMAKE_MATCH_2}")
configure_file(${CMAKE_CURRENT_LIST_DIR}/rdmux.1.in ${OUTPUT} @ONLY)
file(TOUCH ${OUTPUT})
