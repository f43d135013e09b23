target_sources(rdmux_verbs PRIVATE
	exp_qp.c
	exp_work.c
	mlx5dv.c
	target.c
)

# The whole library is built with our <infiniband/verbs.h>, so that it has one ibv_async_event.
set(headers ${PROJECT_SOURCE_DIR}/include/verbs-exp)
target_include_directories(rdmux_verbs PUBLIC ${headers})

# What rdmux-verbs-exp.pc names.
foreach(header infiniband/verbs.h infiniband/verbs_exp.h)
	configure_file(${headers}/${header} ${PROJECT_BINARY_DIR}/include/rdmux/verbs-exp/${header}
		COPYONLY)
endforeach()
install(DIRECTORY ${headers} DESTINATION include/rdmux)
rdmux_add_pkgconfig(rdmux-verbs-exp)
