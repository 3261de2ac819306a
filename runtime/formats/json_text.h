/* From a text to Jansson's values. Jansson 2.14's own parser ignores a failure to grow its token
 * buffer, and then drops bytes or overruns that buffer. So it is asked only to word a syntax error.
 */
#ifndef TD_FORMATS_JSON_TEXT_H
#define TD_FORMATS_JSON_TEXT_H

#include <jansson.h>

#include "tandem/status.h"

/* As json_loadb() with JSON_DECODE_ANY; the flags are JSON_ALLOW_NUL and JSON_DECODE_INT_AS_REAL.
 * Gives TANDEM_E_NO_MEMORY, or TANDEM_E_FORMAT and `fault`, which may be NULL. */
tandem_status td_json_from_text(const char *text, size_t size, size_t flags, json_t **out,
                                json_error_t *fault);

#endif
