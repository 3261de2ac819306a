/* Counts what the kernels move, and appends a line for each launch to the file STANDIN_TRAFFIC:
 *
 *   symbol  streamed  kept  by_block  by_request  shared_requests  conflicts  file:line  barriers
 *
 * The first four are bytes of global memory, in whole sectors:
 *
 *   streamed    of weights, pages and states, once for each block that touches them: no cache helps
 *   kept        of all other buffers, once in the process's life: they stay in the L2 cache
 *   by_block    of all buffers, once for each block: what passes from the L2 cache to the blocks
 *   by_request  of all buffers, once for each request: what would move without any cache
 *
 * A *request* is the Nth access that each lane of a warp makes on one line of source between two
 * meetings. Shared memory serves 128 bytes of one at a time, so 128-bit accesses go by quarters of
 * the warp. A conflict is a further pass, for different words of one bank; the line has the most.
 * The barriers are the most that any block passed.
 */
#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <tuple>
#include <unordered_set>
#include <vector>

#include "standin.h"

namespace standin
{

bool is_counting = std::getenv("STANDIN_TRAFFIC");

namespace
{

constexpr uint64_t SECTOR_BYTES = 32, BANKS = 32, BANK_BYTES = 4;

enum class space {
    shared,
    streamed,
    kept
};

using request = std::array<uint64_t, WARP>; /* addresses; 0 for a lane that takes no part */

struct source_line {
    unsigned accesses[WARP];
    std::vector<request> requests;
    uint64_t conflicts;
};

struct launch_counts {
    uint64_t streamed, kept, by_block, by_request, shared_requests, barriers;
};

std::map<std::tuple<unsigned, const char *, size_t, space>, source_line> lines;
std::unordered_set<uint64_t> block_sectors, kept_sectors;
launch_counts counts;

void note(site where, space kind, uint64_t address, size_t bytes)
{
    source_line &line = lines[{where.line, where.file, bytes, kind}];
    unsigned lane = thread_index.x % WARP, nth = line.accesses[lane]++;
    if (nth == line.requests.size())
        line.requests.emplace_back();
    line.requests[nth][lane] = address;
}

/* Elements are aligned to their size, so none lies in two sectors. */
void serve_global(request addresses, space kind)
{
    std::sort(addresses.begin(), addresses.end());
    uint64_t previous = 0;
    for (uint64_t address : addresses) {
        uint64_t sector = address / SECTOR_BYTES;
        if (sector == previous)
            continue;
        previous = sector;
        counts.by_request++;
        if (!block_sectors.insert(sector).second)
            continue;
        counts.by_block++;
        if (kind == space::streamed)
            counts.streamed++;
        else
            counts.kept += kept_sectors.insert(sector).second;
    }
}

/* For the same reason, two elements share either all of their banks or none. */
uint64_t conflicts_of(request addresses, size_t bytes)
{
    uint64_t lanes = BANKS * BANK_BYTES / bytes, conflicts = 0;
    for (auto first = addresses.begin(); first < addresses.end(); first += lanes) {
        std::sort(first, first + lanes);
        unsigned words[BANKS] = {}, passes = 1;
        std::for_each(first, std::unique(first, first + lanes), [&](uint64_t address) {
            if (address)
                passes = std::max(passes, ++words[address / BANK_BYTES % BANKS]);
        });
        conflicts += passes - 1;
    }
    return conflicts;
}

bool is_streamed(const char *buffer)
{
    return !std::strcmp(buffer, "weights") || !std::strcmp(buffer, "weight_quads") ||
           !std::strncmp(buffer, "bank", 4) || std::strstr(buffer, "_states");
}

} // namespace

void count_global(site where, const char *buffer, uint64_t address, size_t bytes)
{
    note(where, is_streamed(buffer) ? space::streamed : space::kept, address, bytes);
}

void count_shared(site where, const void *address, size_t bytes)
{
    note(where, space::shared, reinterpret_cast<uintptr_t>(address), bytes);
}

void count_meeting(bool is_end_of_block)
{
    for (auto &[key, line] : lines) {
        if (line.requests.empty())
            continue;
        auto [number, file, bytes, kind] = key;
        for (const request &addresses : line.requests) {
            if (kind == space::shared)
                line.conflicts += conflicts_of(addresses, bytes);
            else
                serve_global(addresses, kind);
        }
        counts.shared_requests += kind == space::shared ? line.requests.size() : 0;
        line.requests.clear();
        std::fill_n(line.accesses, WARP, 0);
    }
    if (is_end_of_block)
        block_sectors.clear();
}

void count_barriers(uint64_t of_block)
{
    counts.barriers = std::max(counts.barriers, of_block);
}

void count_launch(const char *symbol)
{
    uint64_t conflicts = 0, most = 0;
    site worst = {"-", 0};
    for (const auto &[key, line] : lines) {
        conflicts += line.conflicts;
        if (line.conflicts > most)
            worst = {std::get<1>(key), std::get<0>(key)};
        most = std::max(most, line.conflicts);
    }
    const char *path = std::getenv("STANDIN_TRAFFIC"), *slash = std::strrchr(worst.file, '/');
    FILE *file = std::fopen(path, "ae");
    if (!file)
        violation("%s cannot be written", path);
    std::fprintf(file, "%s %lu %lu %lu %lu %lu %lu %s:%u %lu\n", symbol,
                 counts.streamed * SECTOR_BYTES, counts.kept * SECTOR_BYTES,
                 counts.by_block * SECTOR_BYTES, counts.by_request * SECTOR_BYTES,
                 counts.shared_requests, conflicts, slash ? slash + 1 : worst.file, worst.line,
                 counts.barriers);
    std::fclose(file);
    counts = {};
    lines.clear();
}

} // namespace standin
