# The build tree has the layout of the install tree, and both can be moved:
#
#   bin/rdmux          the command
#   lib/rdmux/         private libraries, which find each other through $ORIGIN
#   lib/pkgconfig/

set(RDMUX_LIBRARY_FOLDER lib/rdmux)

# rdmux_add_library(<target> FILE <name> [VERSION_SCRIPT <file>] [SOURCES <file>...]
#                   [LIBRARIES <library>...])
#
# A shared library in the private folder. <name> is its file name and its SONAME, such as
# libibverbs.so.1. A front end lists rdmux_engine in LIBRARIES.
function(rdmux_add_library target)
	cmake_parse_arguments(PARSE_ARGV 1 arg "" "FILE;VERSION_SCRIPT" "SOURCES;LIBRARIES")
	add_library(${target} SHARED ${arg_SOURCES})
	set_target_properties(${target} PROPERTIES
		PREFIX ""
		OUTPUT_NAME ${arg_FILE}
		SUFFIX ""
		LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${RDMUX_LIBRARY_FOLDER}
		INSTALL_RPATH "$ORIGIN"
		BUILD_WITH_INSTALL_RPATH ON
	)
	target_link_libraries(${target} PRIVATE ${arg_LIBRARIES})
	target_link_options(${target} PRIVATE LINKER:-z,now,-z,relro,-z,nodelete,-Bsymbolic)
	if(NOT RDMUX_SANITIZE) # clang leaves a sanitizer's symbols to the program
		target_link_options(${target} PRIVATE LINKER:-z,defs)
	endif()
	if(arg_VERSION_SCRIPT)
		cmake_path(ABSOLUTE_PATH arg_VERSION_SCRIPT)
		target_link_options(${target} PRIVATE "LINKER:--version-script=${arg_VERSION_SCRIPT}")
		set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${arg_VERSION_SCRIPT})
	endif()
	install(TARGETS ${target} LIBRARY DESTINATION ${RDMUX_LIBRARY_FOLDER})
endfunction()

# rdmux_add_pkgconfig(<name>)
#
# Makes lib/pkgconfig/<name>.pc from <name>.pc.in, which sets prefix=${pcfiledir}/../..
function(rdmux_add_pkgconfig name)
	set(file ${PROJECT_BINARY_DIR}/lib/pkgconfig/${name}.pc)
	configure_file(${name}.pc.in ${file} @ONLY)
	install(FILES ${file} DESTINATION lib/pkgconfig)
endfunction()
