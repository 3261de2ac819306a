/* Bringing prefixes from the folder into the pools. The calls are for the engine's thread, between
 * steps; the files are read and checked on a thread of the reader's own. */
#ifndef TD_DISK_READER_H
#define TD_DISK_READER_H

#include "disk/store.h"

#define TD_READER_FERRIES 4U

typedef struct td_disk_reader td_disk_reader;

/* Borrows the store. Destroy *out even if this fails. Destroying takes NULL. */
tandem_status td_disk_reader_create(td_store *store, td_disk_reader **out, tandem_error *err);
void td_disk_reader_destroy(td_disk_reader *reader);

/* Passes on what has been read, and decides on the next requests that await a fetch. */
tandem_status td_disk_reader_tend(td_disk_reader *reader, tandem_error *err);

/* Whether tending it would get something done, without any news. */
bool td_disk_reader_has_work(const td_disk_reader *reader);

/* As td_prompt_cache_holds_up(). */
bool td_disk_reader_holds_up(td_disk_reader *reader);

#endif
