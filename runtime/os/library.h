/* Shared libraries opened at run time, so that one binary runs with or without a driver. */
#ifndef TD_OS_LIBRARY_H
#define TD_OS_LIBRARY_H

typedef void (*td_symbol)(void);

/* NULL if it is not installed. */
void *td_library_open(const char *name);
void td_library_close(void *library);

/* NULL if it is missing. Cast the result to the function's real type. */
td_symbol td_library_function(void *library, const char *name);

#endif
