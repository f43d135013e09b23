/* rates.c: link rates, as multiples of 2.5 Gb/s and in Mb/s. */
#include <infiniband/verbs.h>

#include "util/compiler.h"

enum unit {
	MULTIPLE,
	MBPS,
	UNITS
};

/* 0 where there is no such figure. */
static const int rates[][UNITS] = {
	[IBV_RATE_2_5_GBPS] = { 1, 2500 },       [IBV_RATE_5_GBPS] = { 2, 5000 },
	[IBV_RATE_10_GBPS] = { 4, 10000 },       [IBV_RATE_20_GBPS] = { 8, 20000 },
	[IBV_RATE_30_GBPS] = { 12, 30000 },      [IBV_RATE_40_GBPS] = { 16, 40000 },
	[IBV_RATE_60_GBPS] = { 24, 60000 },      [IBV_RATE_80_GBPS] = { 32, 80000 },
	[IBV_RATE_120_GBPS] = { 48, 120000 },    [IBV_RATE_14_GBPS] = { 0, 14062 },
	[IBV_RATE_56_GBPS] = { 0, 56250 },       [IBV_RATE_112_GBPS] = { 0, 112500 },
	[IBV_RATE_168_GBPS] = { 0, 168750 },     [IBV_RATE_25_GBPS] = { 0, 25781 },
	[IBV_RATE_100_GBPS] = { 0, 103125 },     [IBV_RATE_200_GBPS] = { 0, 206250 },
	[IBV_RATE_300_GBPS] = { 0, 309375 },     [IBV_RATE_28_GBPS] = { 11, 28125 },
	[IBV_RATE_50_GBPS] = { 20, 53125 },      [IBV_RATE_400_GBPS] = { 160, 425000 },
	[IBV_RATE_600_GBPS] = { 240, 637500 },   [IBV_RATE_800_GBPS] = { 320, 850000 },
	[IBV_RATE_1200_GBPS] = { 480, 1275000 },
};

static int figure_of(enum ibv_rate rate, enum unit unit)
{
	return (size_t)rate < RDMUX_COUNT(rates) && rates[rate][unit] ? rates[rate][unit] : -1;
}

static enum ibv_rate rate_of(int figure, enum unit unit)
{
	for (size_t rate = 0; rate < RDMUX_COUNT(rates); rate++)
		if (rates[rate][unit] == figure)
			return (enum ibv_rate)rate;
	return IBV_RATE_MAX;
}

RDMUX_API int ibv_rate_to_mult(enum ibv_rate rate)
{
	return figure_of(rate, MULTIPLE);
}

RDMUX_API enum ibv_rate mult_to_ibv_rate(int mult)
{
	return rate_of(mult, MULTIPLE);
}

RDMUX_API int ibv_rate_to_mbps(enum ibv_rate rate)
{
	return figure_of(rate, MBPS);
}

RDMUX_API enum ibv_rate mbps_to_ibv_rate(int mbps)
{
	return rate_of(mbps, MBPS);
}
