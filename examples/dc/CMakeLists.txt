foreach(name dc_initiator dc_target)
	add_executable(${name} ${name}.c)
	target_link_libraries(${name} PRIVATE rdmux_verbs)
endforeach()
