/* The stand-in driver's streams, events and graphs. Work runs as late as it may: when the host
 * waits for it, or work that the host waits for does. An event's first query finds it pending.
 * Capture is not offered, since an embedding program could break one at any time. */
#include <chrono>
#include <deque>
#include <memory>
#include <vector>

#include "calls.h"

using namespace standin;
using work_list = std::vector<std::function<void()>>;

struct CUstream_st {
    std::deque<std::function<void()>> pending;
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
    streams[stream].pending.push_back(std::move(work));
    return CUDA_SUCCESS;
}

int standin::enqueue_library_work(void *stream, std::function<void()> work)
{
    CALL();
    return enqueue(static_cast<CUstream>(stream), std::move(work));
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
    while (!sticky && !streams[stream].pending.empty())
        run_next(stream);
    stream->pending.clear();
    return sticky;
}

CUresult cuStreamDestroy(CUstream stream)
{
    CALL_THAT_FREES();
    require(streams[stream].pending.empty(), "a busy stream is destroyed");
    return streams.destroy(stream);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    CALL();
    require(flags == 0, "cuStreamWaitEvent has flags");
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

CUresult cuGraphCreate(CUgraph *graph, unsigned flags)
{
    CALL();
    require(flags == 0, "cuGraphCreate has flags");
    *graph = graphs.make();
    return CUDA_SUCCESS;
}

/* A node's handle is its number, from 1. */
CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS *launch)
{
    CALL();
    work_list &work = graphs[graph].work;
    require(work.empty() ? count == 0 : count == 1 && size_t(dependencies[0]) == work.size(),
            "a kernel does not wait for the one before it");
    work.push_back(prepare_launch(*launch));
    *node = reinterpret_cast<CUgraphNode>(work.size()); // NOLINT(performance-no-int-to-ptr)
    return CUDA_SUCCESS;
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
