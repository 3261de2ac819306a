/* The page at /, which the build puts together from page/. */
#ifndef TD_SERVER_PAGE_H
#define TD_SERVER_PAGE_H

extern const char srv_page[];

/* A Content-Security-Policy that lets only the page's own script and style run. */
extern const char srv_page_policy[];

#endif
