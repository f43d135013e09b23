target_sources(rdmux_core PRIVATE
	activity.c
	answers.c
	channel.c
	direct.c
	direct_peer.c
	endpoint.c
	helper.c
	late.c
	pieces.c
	progress.c
	replies.c
	requester.c
	responder.c
	review.c
	short_send.c
	traffic.c
)
