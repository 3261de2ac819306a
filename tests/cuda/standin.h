/* What the files of the stand-in CUDA driver share. It is stricter than hardware: whatever a real
 * driver would leave undefined ends the process, with a line that starts "CUDA stand-in:".
 *
 *   STANDIN_CAPABILITY  the card's sm_ number (86)    STANDIN_MEMORY_MIB  its memory (384)
 *   STANDIN_VERSION     the driver's (that of cuda.h) STANDIN_DEVICES     how many cards (1)
 *   STANDIN_FAIL_AT     the call that fails, from 1   STANDIN_FAIL_WITH   its CUresult
 *   STANDIN_FAULT       the planted fault to enable   STANDIN_TRAFFIC     a file for traffic.cpp
 *   STANDIN_SMS         the card's SMs (28)          STANDIN_INTEGRATED  1: it shares the RAM */
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#define STANDIN_EXPORT __attribute__((visibility("default")))

namespace standin
{

constexpr unsigned WARP = 32;

[[noreturn]] STANDIN_EXPORT __attribute__((format(printf, 1, 2))) void violation(const char *format,
                                                                                 ...);
long setting(const char *name, long otherwise);
int capability();

/* memory.cpp. Device addresses are made up, so the host cannot read them, and never used twice. */
struct region {
    char *start;
    size_t bytes; /* to the end of the allocation */
};

STANDIN_EXPORT region resolve(uint64_t address, size_t least_bytes);

/* streams.cpp: work that runs only once something waits for it. Returns a CUresult. */
STANDIN_EXPORT int enqueue_library_work(void *stream, std::function<void()> work);

/* fibers.cpp: runs a grid with one fiber for each thread. */
struct index {
    unsigned x, y, z;
};

extern index thread_index, block_index;
extern unsigned warp_meetings; /* so far; the same for all lanes between two of them */
extern unsigned lanes_left;    /* yet to reach the next meeting, with the one that runs */

void run_grid(index grid, unsigned threads, const std::function<void()> &thread);
void meet_block();
void meet_warp();
void claim_shared(void *array, size_t bytes);

/* kernels.cpp: copies the arguments, as a launch does. NULL if there is no such entry. */
struct entry {
    const char *symbol;
    std::function<void()> (*bind)(void **arguments);
};

const entry *find_entry(const char *symbol);

/* traffic.cpp: counts what the kernels move. */
extern bool is_counting;

struct site {
    const char *file;
    unsigned line;
};

void count_global(site where, const char *buffer, uint64_t address, size_t bytes);
void count_shared(site where, const void *address, size_t bytes);
void count_meeting(bool is_end_of_block);
void count_barriers(uint64_t of_block);
void count_launch(const char *symbol);

} // namespace standin
