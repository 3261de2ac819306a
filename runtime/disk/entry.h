/* The prompt cache's folder and its *entries*: files that each hold one part of a page or a state.
 *
 * An entry is named by its key in hexadecimal, and ".kv". It has a header and then the bytes as the
 * pools have them. The header's tag is their Poly1305 under the key, so a file that is damaged, cut
 * short or under another's name fails the same check. That is also why nothing is synced: an entry
 * that a power cut has torn is one more damaged entry.
 *
 * An entry's time of modification is that of its last use. Any thread may make these calls. */
#ifndef TD_DISK_ENTRY_H
#define TD_DISK_ENTRY_H

#include "disk/key.h"
#include "os/file.h"

/* Of the header, the keys and the parts. It is in every key, so versions can share a folder. */
#define TD_DISK_ENTRY_VERSION 1U

typedef struct td_disk_entry_file {
    char magic[8]; /* "TANDEMKV" */
    uint32_t version, zero;
    unsigned char tag[crypto_onetimeauth_BYTES];
    unsigned char bytes[];
} td_disk_entry_file;

/* The absolute path of the folder that Tandem has to itself, inside the one that the user names. */
tandem_status td_disk_folder_in(const char *given, td_path *out, tandem_error *err);

/* A descriptor to close, or -1 with errno set. It is opened for each piece of work, since it may be
 * removed at any time. One that another user owns gives EPERM; ours is closed to all others. */
int td_disk_folder_open(const char *path);

/* The same, and makes any missing folders. */
int td_disk_folder_make(const char *path);

/* In nanoseconds of the wall clock. */
uint64_t td_wall_ns(void);

/* The time of use for a page of a text that is used at `now_ns`. Later pages count as older, so a
 * text loses its end before its start, without which the rest would be of no use. */
static inline uint64_t td_page_used_ns(uint64_t now_ns, uint32_t index)
{
    return now_ns - (uint64_t)index * 1000;
}

/* Notes a use; false if there is no such entry. */
bool td_disk_entry_touch(int folder, const td_digest *key, uint64_t used_ns);

typedef enum td_disk_entry_outcome {
    TD_DISK_ENTRY_READ,
    TD_DISK_ENTRY_MISSING,
    TD_DISK_ENTRY_DAMAGED, /* and now removed */
} td_disk_entry_outcome;

/* `file` has room for `size` bytes after its header. */
td_disk_entry_outcome td_disk_entry_read(int folder, const td_digest *key, td_disk_entry_file *file,
                                         size_t size);

/* Fills in the header. The entry appears whole or not at all. The caller has the folder's lock and
 * the room (room.h). */
bool td_disk_entry_write(int folder, const td_digest *key, td_disk_entry_file *file, size_t size,
                         uint64_t used_ns);

bool td_disk_entry_remove(int folder, const td_digest *key);

/* Removes what a writer left when it was killed. The caller has the lock. */
void td_disk_entry_remove_unfinished(int folder);

/* False for any name that Tandem does not give an entry. */
bool td_disk_entry_key_of(const char *name, td_digest *out);

#endif
