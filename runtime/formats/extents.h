/* Whether a file holds its tensors' data, all of it and nothing else. Neither format has a
 * checksum, but both pack their tensors, so a damaged type, shape or offset shows here. */
#ifndef TD_FORMATS_EXTENTS_H
#define TD_FORMATS_EXTENTS_H

#include "formats/checkpoint.h"

/* `tensors` are all those of one file, whose data starts at `data_at`; each is padded to a multiple
 * of `alignment`. Sorts them by offset. */
tandem_status td_check_extents(td_tensor *tensors, size_t count, uint64_t data_at,
                               uint64_t alignment, tandem_error *err);

#endif
