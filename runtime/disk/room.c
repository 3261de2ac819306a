#include "disk/room.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#include "os/thread.h"

#define LEDGER "tandem-ledger"

/* A file counts in whole blocks of the usual size. */
#define BLOCK_BYTES (4 * TD_KIB)

/* Counting a large folder takes a while, so each time this share of the limit is freed. */
#define SLACK_SHARE 10U

/* The cache leaves this share of the file system free for others, up to so much. */
#define RESERVE_SHARE 20U
#define MOST_RESERVE TD_GIB

/* A process that is stopped keeps its lock, and must not keep others from ending. */
#define LOCK_PATIENCE_NS ((uint64_t)5 * 1000 * 1000 * 1000)
#define LOCK_RETRY_NS 1000000

/* An entry from further in the future was written under a wrong clock, and counts as the oldest. */
#define CLOCK_SKEW_NS ((uint64_t)3600 * 1000 * 1000 * 1000)

typedef struct ledger {
    uint64_t bytes, complement;
} ledger;

typedef struct counted_entry {
    td_digest key;
    uint64_t used_ns, bytes;
} counted_entry;

typedef struct census {
    int folder;
    uint64_t now_ns, bytes;
    td_bytes entries; /* counted_entry; some may be missing if memory ran out */
} census;

static void count_file(void *user, const char *name)
{
    census *found = user;
    counted_entry entry;
    struct stat info;
    if (!td_disk_entry_key_of(name, &entry.key) ||
        fstatat(found->folder, name, &info, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(info.st_mode))
        return;
    entry.bytes = TD_ROUND_UP((uint64_t)info.st_size, BLOCK_BYTES);
    entry.used_ns = (uint64_t)info.st_mtim.tv_sec * 1000000000U + (uint64_t)info.st_mtim.tv_nsec;
    if (entry.used_ns > found->now_ns + CLOCK_SKEW_NS)
        entry.used_ns = 0;
    found->bytes += entry.bytes;
    td_bytes_append(&found->entries, &entry, sizeof(entry));
}

static int by_use(const void *a, const void *b)
{
    uint64_t first = ((const counted_entry *)a)->used_ns;
    uint64_t second = ((const counted_entry *)b)->used_ns;
    return (first > second) - (first < second);
}

static uint64_t limit_now(const td_disk_room *room)
{
    struct statvfs disk;
    if (fstatvfs(room->folder, &disk) != 0 || disk.f_blocks == 0)
        return room->most_bytes;
    uint64_t reserve = TD_MIN(disk.f_blocks * disk.f_frsize / RESERVE_SHARE, MOST_RESERVE);
    uint64_t possible = room->held_bytes + disk.f_bavail * disk.f_frsize;
    return TD_MIN(room->most_bytes, TD_SUB_OR_ZERO(possible, reserve));
}

static bool write_ledger(const td_disk_room *room)
{
    ledger now = {room->held_bytes, ~room->held_bytes};
    return pwrite(room->ledger, &now, sizeof(now), 0) == sizeof(now);
}

static bool read_ledger(td_disk_room *room)
{
    ledger kept;
    if (pread(room->ledger, &kept, sizeof(kept), 0) != sizeof(kept) ||
        kept.complement != ~kept.bytes)
        return false;
    room->held_bytes = kept.bytes;
    return true;
}

/* Counts the folder, and if it has no room for `wanted` more, removes entries that were last used
 * before `used_ns`. False if the folder cannot be listed. */
static bool recount(td_disk_room *room, uint64_t wanted, uint64_t used_ns)
{
    td_disk_entry_remove_unfinished(room->folder);
    census found = {.folder = room->folder, .now_ns = td_wall_ns()};
    if (!td_folder_list(room->path, count_file, &found))
        return false;
    room->has_counted = true;
    room->held_bytes = found.bytes;
    room->limit = limit_now(room);

    counted_entry *entries = (counted_entry *)found.entries.data;
    size_t count = found.entries.size / sizeof(*entries);
    if (count > 0 && room->held_bytes + wanted > room->limit) {
        uint64_t goal = TD_SUB_OR_ZERO(room->limit - room->limit / SLACK_SHARE, wanted);
        qsort(entries, count, sizeof(*entries), by_use);
        for (size_t i = 0; i < count && room->held_bytes > goal; i++) {
            if (entries[i].used_ns < used_ns && td_disk_entry_remove(room->folder, &entries[i].key))
                room->held_bytes -= entries[i].bytes;
        }
    }
    td_bytes_free(&found.entries);
    return write_ledger(room);
}

static bool wait_for_lock(int descriptor)
{
    uint64_t deadline_ns = td_deadline_ns(LOCK_PATIENCE_NS);
    while (flock(descriptor, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK || td_now_ns() > deadline_ns)
            return false;
        nanosleep(&(struct timespec){.tv_nsec = LOCK_RETRY_NS}, NULL);
    }
    return true;
}

static bool lock_and_count(td_disk_room *room)
{
    room->ledger =
        openat(room->folder, LEDGER, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (room->ledger < 0 || !wait_for_lock(room->ledger))
        return false;
    if (!room->has_counted || !read_ledger(room))
        return recount(room, 0, UINT64_MAX);
    room->limit = limit_now(room);
    return true;
}

bool td_disk_room_lock(td_disk_room *room)
{
    room->folder = td_disk_folder_make(room->path);
    if (room->folder < 0)
        return false;
    if (lock_and_count(room))
        return true;
    td_disk_room_unlock(room);
    return false;
}

/* Closing alone would leave the lock with any child that the program has just forked. */
void td_disk_room_unlock(td_disk_room *room)
{
    if (room->ledger >= 0) {
        flock(room->ledger, LOCK_UN);
        close(room->ledger);
    }
    close(room->folder);
}

td_room_outcome td_disk_room_take(td_disk_room *room, uint64_t file_bytes, uint64_t used_ns)
{
    uint64_t bytes = TD_ROUND_UP(file_bytes, BLOCK_BYTES);
    if (room->held_bytes + bytes > room->limit) {
        bool is_hopeless = used_ns <= room->refused_ns || bytes > room->most_bytes;
        if (!is_hopeless && !recount(room, bytes, used_ns))
            return TD_ROOM_FAILED;
    }
    if (room->held_bytes + bytes > room->limit) {
        room->refused_ns = TD_MAX(room->refused_ns, used_ns);
        return room->limit < room->most_bytes ? TD_ROOM_FAILED : TD_ROOM_OUTRANKED;
    }
    room->held_bytes += bytes;
    return write_ledger(room) ? TD_ROOM_TAKEN : TD_ROOM_FAILED;
}
