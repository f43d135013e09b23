target_sources(rdmux_core PRIVATE
	fault_spec.c
	log.c
	nodes.c
	settings.c
)
