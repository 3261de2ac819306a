/* The page at /, which the build puts together from page/. */
#ifndef TD_SERVER_PAGE_H
#define TD_SERVER_PAGE_H

#include "common/input.h"
#include "server/core/fault.h"

extern const char srv_page_template[];

/* Appends the page, and a Content-Security-Policy that lets only its own script and style run. */
void srv_page_write(cli_text *page, cli_text *policy);

typedef struct srv_file {
    int descriptor; /* to be closed, unless the size is 0 */
    size_t size;
} srv_file;

/* Opens a library that the page uses, such as "marked.js", from the system's packages. One that is
 * not installed is empty, and the page does without it. */
bool srv_page_open_library(const char *name, srv_file *out, srv_fault *fault);

#endif
