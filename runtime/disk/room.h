/* Keeping the folder within its size, whichever engines and processes write to it.
 *
 * A writer holds flock() on the *ledger*, a file with the bytes of all entries. It adds an entry
 * there before it writes it, and readers never subtract what they remove, so the ledger can only be
 * too high. When it reaches the limit, the folder is counted afresh and the least recently used
 * entries go. So is it when a writer starts, since a power cut may have lost the ledger's last
 * update. Only files with an entry's name are counted or removed. */
#ifndef TD_DISK_ROOM_H
#define TD_DISK_ROOM_H

#include "disk/entry.h"

/* Zero it, and set the first two fields. One thread uses it. */
typedef struct td_disk_room {
    const char *path;
    uint64_t most_bytes;

    int folder, ledger;  /* while it is locked */
    uint64_t held_bytes; /* as of the latest lock */
    uint64_t limit;      /* `most_bytes`, or less if the file system is nearly full */
    bool has_counted;
    uint64_t refused_ns; /* the latest time of use for which there was no room */
} td_disk_room;

/* False if the folder cannot be written, or another writer keeps the lock for seconds. */
bool td_disk_room_lock(td_disk_room *room);
void td_disk_room_unlock(td_disk_room *room);

typedef enum td_room_outcome {
    TD_ROOM_TAKEN,
    TD_ROOM_OUTRANKED, /* the folder is full of entries that were used later */
    TD_ROOM_FAILED,    /* the disk is full, or fails */
} td_room_outcome;

/* Makes room for a file of that size, and enters it in the ledger. It must be locked. */
td_room_outcome td_disk_room_take(td_disk_room *room, uint64_t file_bytes, uint64_t used_ns);

#endif
