#include "diagnostics/read_rate.h"

#include <string.h>

#include "base/arith.h"
#include "cpu/team.h"
#include "os/pages.h"
#include "os/thread.h"

#define TOTAL_BYTES TD_GIB
#define ITEM_BYTES (4 * TD_MIB)
#define ITEM_WORDS (ITEM_BYTES / sizeof(uint64_t))
#define PASSES 8
#define STREAMS 4U

/* One load a cache line, in four streams: that keeps more reads in flight than one stream does,
 * with or without prefetching. */
static void read_item(const void *context, uint32_t item)
{
    const volatile uint64_t *words = (const uint64_t *)context + item * ITEM_WORDS;
    for (size_t i = 0; i < ITEM_WORDS / STREAMS; i += 8) {
        for (size_t stream = 0; stream < STREAMS; stream++)
            (void)words[stream * (ITEM_WORDS / STREAMS) + i];
    }
}

tandem_status td_measure_read_rate(uint32_t threads, double *out, tandem_error *err)
{
    td_team *team;
    TD_TRY(td_team_create(threads, &team, err));
    void *memory = td_pages_map(TOTAL_BYTES, true);
    if (!memory) {
        td_team_destroy(team);
        return td_fail(err, TANDEM_E_NO_MEMORY, "--read-rate needs 1 GiB of memory; leave it out");
    }
    memset(memory, 1, TOTAL_BYTES);

    uint64_t best_ns = UINT64_MAX;
    for (int pass = 0; pass < PASSES; pass++) {
        uint64_t start = td_now_ns();
        td_team_run(team, TOTAL_BYTES / ITEM_BYTES, read_item, memory);
        uint64_t ns = td_now_ns() - start;
        best_ns = TD_MIN(best_ns, ns);
    }
    td_pages_unmap(memory, TOTAL_BYTES);
    td_team_destroy(team);
    *out = (double)TOTAL_BYTES * 1e9 / (double)best_ns;
    return TANDEM_OK;
}
