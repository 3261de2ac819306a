/* Threads as fibers. A warp runs as far as it can before the next one starts, and every other
 * block takes its warps and lanes in falling order, so that a missing barrier shows either way. */
#include <algorithm>
#include <cstring>
#include <vector>

#include "standin.h"

#if defined(__x86_64__)
/* swapcontext() makes a system call, and is a hundred times slower. */
extern "C" void standin_switch(void **save, void *load);
__asm__(".text\nstandin_switch:\n"
        "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi); mov %rsi, %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret\n");
#else
#include <ucontext.h>
#endif

namespace standin
{

index thread_index, block_index;
unsigned warp_meetings, lanes_left;

namespace
{

constexpr size_t STACK_BYTES = (64 << 10) + 192; /* off the caches' stride */
constexpr size_t MAX_SHARED_BYTES = 48 << 10;

struct context {
#if defined(__x86_64__)
    void *stack_pointer;

    void start(char *stack, void (*function)())
    {
        void **top = reinterpret_cast<void **>(stack + STACK_BYTES);
        top[-2] = reinterpret_cast<void *>(function);
        stack_pointer = top - 8;
    }

    void switch_to(context &other)
    {
        standin_switch(&stack_pointer, other.stack_pointer);
    }
#else
    ucontext_t state;

    void start(char *stack, void (*function)())
    {
        getcontext(&state);
        state.uc_stack = {stack, 0, STACK_BYTES};
        makecontext(&state, function, 0);
    }

    void switch_to(context &other)
    {
        swapcontext(&state, &other.state);
    }
#endif
};

enum class stop {
    warp,
    block,
    end
};

context scheduler, fibers[1024];
stop last_stop;
unsigned lane_step; /* 1 or -1 */
const std::function<void()> *body;
std::vector<void *> shared_arrays;
size_t shared_bytes;

/* Each lane hands over to the next itself, and only the last to the scheduler. */
void pause(stop why)
{
    if (lanes_left < WARP && why != last_stop)
        violation("the lanes of a warp do not all reach a barrier or a warp's operation");
    last_stop = why;
    context &own = fibers[thread_index.x];
    if (--lanes_left == 0)
        return own.switch_to(scheduler);
    thread_index.x += lane_step;
    own.switch_to(fibers[thread_index.x]);
}

void fiber_main()
{
    for (;;) {
        (*body)();
        pause(stop::end);
    }
}

stop run_warp(unsigned warp, bool falling)
{
    lane_step = falling ? -1U : 1U;
    do {
        lanes_left = WARP;
        thread_index.x = warp * WARP + (falling ? WARP - 1 : 0);
        scheduler.switch_to(fibers[thread_index.x]);
        warp_meetings++;
        if (is_counting)
            count_meeting(false);
    } while (last_stop == stop::warp);
    return last_stop;
}

void run_block(unsigned warps, bool falling)
{
    shared_arrays.clear();
    shared_bytes = 0;
    uint64_t barriers = 0;
    for (stop first = stop::block; first == stop::block;) {
        for (unsigned i = 0; i < warps; i++) {
            stop reached = run_warp(falling ? warps - 1 - i : i, falling);
            if (i > 0 && reached != first)
                violation("the warps of a block do not all reach a barrier");
            first = reached;
        }
        if (first == stop::block)
            barriers++;
    }
    if (is_counting) {
        count_meeting(true);
        count_barriers(barriers);
    }
}

} // namespace

void run_grid(index grid, unsigned threads, const std::function<void()> &thread)
{
    static std::vector<char> stacks;
    static unsigned launches;
    if (stacks.size() < threads * STACK_BYTES) {
        stacks.resize(threads * STACK_BYTES);
        for (unsigned i = 0; i < threads; i++)
            fibers[i].start(&stacks[i * STACK_BYTES], fiber_main);
    }
    body = &thread;
    size_t count = size_t{grid.x} * grid.y * grid.z;
    bool falling =
        __builtin_parity(launches++); /* in no short cycle, unlike a program's launches */
    for (size_t i = 0; i < count; i++) {
        size_t block = falling ? count - 1 - i : i;
        block_index = {unsigned(block % grid.x), unsigned(block / grid.x % grid.y),
                       unsigned(block / grid.x / grid.y)};
        run_block(threads / WARP, falling != __builtin_parityl(i));
    }
}

void meet_block()
{
    pause(stop::block);
}

void meet_warp()
{
    pause(stop::warp);
}

/* A block finds NaN in its shared memory. */
void claim_shared(void *array, size_t bytes)
{
    if (std::find(shared_arrays.begin(), shared_arrays.end(), array) != shared_arrays.end())
        return;
    shared_arrays.push_back(array);
    std::memset(array, 0xff, bytes);
    if ((shared_bytes += bytes) > MAX_SHARED_BYTES)
        violation("a kernel declares over 48 KiB of shared memory");
}

} // namespace standin
