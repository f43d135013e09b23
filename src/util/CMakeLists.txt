target_sources(rdmux_core PRIVATE
	log.c
	nodes.c
	settings.c
)
