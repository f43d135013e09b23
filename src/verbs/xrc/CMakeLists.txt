target_sources(rdmux_verbs PRIVATE domain.c sender.c srq.c target.c)
