/* The stand-in driver's streams, events and graphs. Work runs as late as it may: when the host
 * waits for it, or work that the host waits for does. An event's first query finds it pending. */
#include <chrono>
#include <deque>
#include <memory>
#include <vector>

#include "calls.h"

using namespace standin;
using work_list = std::vector<std::function<void()>>;

struct CUstream_st {
    std::deque<std::function<void()>> pending;
    std::unique_ptr<work_list> captured;
};

/* One recording of an event. A wait refers to the latest one at the time of the call. */
struct recording {
    CUstream stream;
    bool is_done, was_queried;
    std::chrono::steady_clock::time_point when;
};

struct CUevent_st {
    bool has_timing;
    std::shared_ptr<recording> latest;
};

struct CUgraph_st {
    work_list work;
};

struct CUgraphExec_st {
    work_list work;
};

namespace
{

handles<CUstream_st> streams;
handles<CUevent_st> events;
handles<CUgraph_st> graphs;
handles<CUgraphExec_st> executables;
thread_local unsigned captures;

void run_next(CUstream stream)
{
    std::function<void()> work = std::move(streams[stream].pending.front());
    stream->pending.pop_front();
    work();
}

void await(const recording &mark)
{
    while (!mark.is_done)
        run_next(mark.stream);
}

const std::shared_ptr<recording> &latest(CUevent event)
{
    require(events[event].latest != nullptr, "an event is used before it is recorded");
    return event->latest;
}

} // namespace

CUresult standin::enqueue(CUstream stream, std::function<void()> work)
{
    if (streams[stream].captured)
        stream->captured->push_back(std::move(work));
    else
        stream->pending.push_back(std::move(work));
    return CUDA_SUCCESS;
}

int standin::enqueue_library_work(void *stream, std::function<void()> work)
{
    CALL();
    return enqueue(static_cast<CUstream>(stream), std::move(work));
}

bool standin::is_capturing()
{
    return captures > 0;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    CALL();
    require(flags == CU_STREAM_NON_BLOCKING, "a stream would wait for the default stream");
    *stream = streams.make();
    return CUDA_SUCCESS;
}

/* A lost device runs nothing more. */
CUresult cuStreamSynchronize(CUstream stream)
{
    CALL_THAT_FREES();
    require(!streams[stream].captured, "the host waits for a capturing stream");
    while (!sticky && !stream->pending.empty())
        run_next(stream);
    stream->pending.clear();
    return sticky;
}

CUresult cuStreamDestroy(CUstream stream)
{
    CALL_THAT_FREES();
    require(streams[stream].pending.empty() && !stream->captured, "a busy stream is destroyed");
    return streams.destroy(stream);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    CALL();
    require(flags == 0 && !streams[stream].captured, "a capturing stream waits for an event");
    return enqueue(stream, [mark = latest(event)] { await(*mark); });
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    CALL();
    *event = events.make({!(flags & CU_EVENT_DISABLE_TIMING), nullptr});
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event)
{
    CALL_THAT_FREES();
    return events.destroy(event);
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    CALL();
    require(!streams[stream].captured, "an event is recorded in a capturing stream");
    events[event].latest = std::make_shared<recording>(recording{stream});
    return enqueue(stream, [mark = event->latest] {
        mark->is_done = true;
        mark->when = std::chrono::steady_clock::now();
    });
}

CUresult cuEventSynchronize(CUevent event)
{
    CALL();
    await(*latest(event));
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
    CALL();
    recording &mark = *latest(event);
    if (mark.was_queried)
        await(mark);
    mark.was_queried = true;
    return mark.is_done ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventElapsedTime(float *ms, CUevent start, CUevent end)
{
    CALL();
    require(latest(start)->is_done && latest(end)->is_done && start->has_timing && end->has_timing,
            "the time is asked of a pending event, or of one without timing");
    *ms = std::chrono::duration<float, std::milli>(end->latest->when - start->latest->when).count();
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode)
{
    CALL();
    require(!streams[stream].captured, "a capture begins twice");
    stream->captured = std::make_unique<work_list>();
    captures++;
    return CUDA_SUCCESS;
}

/* The capture ends even if this fails. */
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    call this_call(__func__);
    std::unique_ptr<work_list> work = std::move(streams[stream].captured);
    require(work != nullptr, "a capture ends that never began");
    captures--;
    CUresult failure = this_call.failure();
    *graph = failure ? nullptr : graphs.make({*work});
    return failure;
}

CUresult cuGraphDestroy(CUgraph graph)
{
    CALL_THAT_FREES();
    return graphs.destroy(graph);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long)
{
    CALL();
    *executable = executables.make({graphs[graph].work});
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable)
{
    CALL_THAT_FREES();
    return executables.destroy(executable);
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream)
{
    CALL();
    return enqueue(stream, [executable] {
        for (const auto &work : executables[executable].work)
            work();
    });
}
