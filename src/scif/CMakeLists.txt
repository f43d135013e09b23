rdmux_add_library(rdmux_scif FILE libscif.so.0 VERSION_SCRIPT libscif.map LIBRARIES rdmux_engine
	SOURCES
		connect.c
		copy.c
		descriptor.c
		endpoint.c
		listen.c
		map.c
		message.c
		node.c
		poll.c
		remote.c
		space.c
		status.c
		window.c
)
target_include_directories(rdmux_scif PUBLIC ${PROJECT_SOURCE_DIR}/include)
add_dependencies(rdmux rdmux_scif)

# What rdmux-scif.pc names: the header, in a folder of its own, and the name that -lscif finds.
set(header ${PROJECT_BINARY_DIR}/include/rdmux/scif/scif.h)
set(link ${PROJECT_BINARY_DIR}/${RDMUX_LIBRARY_FOLDER}/libscif.so)
configure_file(${PROJECT_SOURCE_DIR}/include/scif.h ${header} COPYONLY)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${RDMUX_LIBRARY_FOLDER})
file(CREATE_LINK libscif.so.0 ${link} SYMBOLIC)
install(FILES ${header} DESTINATION include/rdmux/scif)
install(FILES ${link} DESTINATION ${RDMUX_LIBRARY_FOLDER})
rdmux_add_pkgconfig(rdmux-scif)
