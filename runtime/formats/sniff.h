/* Telling users what a file is when it is not what its name says. */
#ifndef TD_FORMATS_SNIFF_H
#define TD_FORMATS_SNIFF_H

#include <stddef.h>

#include "base/error.h"

#define TD_FETCH_AGAIN "download the model again"

/* Fails, saying which, if a file that starts with `head` is of a kind that failed
 * downloads leave. */
tandem_status td_refuse_impostor(const char *path, const char *head, size_t size,
                                 tandem_error *err);

/* Always fails. */
#define td_fail_cut_short(file, expected, err)                                   \
    td_fail((err), TANDEM_E_FORMAT,                                              \
            "%s: cut short: expected at least %" PRIu64 " bytes, found %" PRIu64 \
            "; " TD_FETCH_AGAIN,                                                 \
            (file)->path, (uint64_t)(expected), (file)->size)

#endif
