target_sources(rdmux_core PRIVATE
	connection.c
	fork_warning.c
	group.c
)
