set(page ${PROJECT_BINARY_DIR}/share/man/man1/rdmux.1)

add_custom_command(OUTPUT ${page} DEPENDS rdmux rdmux_engine generate.cmake rdmux.1.in VERBATIM
	COMMAND ${CMAKE_COMMAND} -D RDMUX=$<TARGET_FILE:rdmux> -D VERSION=${PROJECT_VERSION}
		-D OUTPUT=${page} -P ${CMAKE_CURRENT_SOURCE_DIR}/generate.cmake)
add_custom_target(man ALL DEPENDS ${page})
install(FILES ${page} DESTINATION share/man/man1)
