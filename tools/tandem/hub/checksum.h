/* Comparing a file on disk with what the server says of it. */
#ifndef TD_HUB_CHECKSUM_H
#define TD_HUB_CHECKSUM_H

#include "hub/remote.h"

/* Reads the whole file. False too if it cannot be read. */
bool hub_checksum_matches(int descriptor, const hub_file *file);

#endif
