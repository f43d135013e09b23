#include "util/lock.h"

uint8_t rdmux_lock_era = 1;
