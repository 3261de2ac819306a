/* Which build of Tandem this is. */
#ifndef TD_OS_BUILD_H
#define TD_OS_BUILD_H

#include <stdint.h>

/* Of the linker's build ID, so it changes with any code or embedded kernel. */
uint64_t td_build_hash(void);

/* The same for the loaded library that holds an address. */
uint64_t td_build_hash_at(uintptr_t address);

#endif
