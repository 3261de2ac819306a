/* How every Tandem call reports failure. The library never exits, aborts or prints. */
#ifndef TANDEM_STATUS_H
#define TANDEM_STATUS_H

#if defined(__GNUC__)
#define TANDEM_API __attribute__((visibility("default")))
#else
#define TANDEM_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tandem_status {
    TANDEM_OK = 0,
    TANDEM_E_INVALID = 1,     /* an argument or a request is wrong */
    TANDEM_E_IO = 2,          /* a file cannot be read */
    TANDEM_E_FORMAT = 3,      /* a file is damaged or contradicts itself */
    TANDEM_E_UNSUPPORTED = 4, /* well formed, but Tandem does not implement it */
    TANDEM_E_NO_MEMORY = 5,   /* host or device memory, or a budget, ran out */
    TANDEM_E_DEVICE = 6,      /* a driver is missing or refused a call */
    TANDEM_E_DEVICE_LOST = 7, /* permanent for the engine that saw it */
    TANDEM_E_TIMEOUT = 8,     /* nothing happened in time; the same call may succeed later */
    TANDEM_E_CANCELLED = 9,   /* a callback of the caller's asked for that */
} tandem_status;

/* Filled on failure, untouched on success. Every `tandem_error *` may be NULL. */
typedef struct tandem_error {
    tandem_status status;
    char message[1020]; /* one line that names the cause and, where there is one, the remedy */
} tandem_error;

/* The library's version, such as "0.1.0". */
TANDEM_API const char *tandem_version(void);

#ifdef __cplusplus
}
#endif
#endif
