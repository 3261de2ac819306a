/* The page at /, which the build puts together from page/. */
#ifndef TD_SERVER_PAGE_H
#define TD_SERVER_PAGE_H

#include "common/input.h"

extern const char srv_page_template[];

/* Appends the page, and a Content-Security-Policy that lets only its own script and style run. */
void srv_page_write(cli_text *page, cli_text *policy);

#endif
