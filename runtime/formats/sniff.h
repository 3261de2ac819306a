/* Telling users what a file is when it is not what its name says. */
#ifndef TD_FORMATS_SNIFF_H
#define TD_FORMATS_SNIFF_H

#include <stddef.h>

#include "base/error.h"
#include "os/file.h"

#define TD_FETCH_AGAIN "download the model again"
#define TD_CORRECT_OR_FETCH "correct it or " TD_FETCH_AGAIN
#define TD_MIXED_PARTS "so the parts are not of one set; take them all from one place"
#define TD_NEWER "newer than this version of Tandem knows; upgrade Tandem"

/* Where fetching the model again cannot help, puts `remedy` in place of that advice. */
void td_change_remedy(tandem_error *err, const char *remedy);

/* Fails if the name is that of a piece of a file that was cut at arbitrary bytes, such as
 * m.gguf.part1of2. */
tandem_status td_refuse_piece(const char *path, tandem_error *err);

/* Fails if a second model file starts at byte `at`, as after `cat`. */
tandem_status td_refuse_joined(const td_file *file, uint64_t at, tandem_error *err);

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
