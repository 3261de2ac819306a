/* Copying the prefix index to the folder, in the background. The calls are for the engine's thread,
 * between steps; the files are written on a thread of the writer's own. */
#ifndef TD_DISK_WRITER_H
#define TD_DISK_WRITER_H

#include "disk/store.h"

#define TD_WRITER_FERRIES 2U

typedef struct td_disk_writer td_disk_writer;

/* Borrows the store. Destroy *out even if this fails. Destroying takes NULL. */
tandem_status td_disk_writer_create(td_store *store, td_disk_writer **out, tandem_error *err);
void td_disk_writer_destroy(td_disk_writer *writer);

/* Copies a few megabytes more out of the pools, if the thread is ready for them. */
tandem_status td_disk_writer_tend(td_disk_writer *writer, tandem_error *err);

/* Whether tending it would get something done, without any news. */
bool td_disk_writer_has_work(const td_disk_writer *writer);

/* Whether it has dealt with every prefix. */
bool td_disk_writer_is_done(const td_disk_writer *writer);

#endif
