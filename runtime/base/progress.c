#include "base/progress.h"

tandem_status td_progress_report(td_progress *progress, uint64_t bytes, tandem_error *err)
{
    if (!progress || !progress->report)
        return TANDEM_OK;
    double loaded = progress->total_bytes
                        ? (double)(progress->done_bytes + bytes) / (double)progress->total_bytes
                        : 0;
    progress->is_cancelled = progress->is_cancelled || !progress->report(progress->user, loaded);
    return progress->is_cancelled ? td_fail(err, TANDEM_E_CANCELLED, "loading was cancelled")
                                  : TANDEM_OK;
}
