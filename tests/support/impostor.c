#include "support/impostor.h"

#include <ftw.h>
#include <unistd.h>

#include "engine/backends.h"
#include "support/test.h"
#include "tuning/tune.h"

typedef struct script {
    td_program *real;
    size_t count;
    td_op ops[];
} script;

impostor_state impostor;
static td_backend real, posing;
static uint64_t last_ns;
static const td_device *hung;

static td_variant variant_for(const td_device_info *info, const td_op *op)
{
    const uint8_t *tuned = op->kind == TD_OP_MATMUL ? info->tuning.matmul : info->tuning.attention;
    td_variant chosen = TD_VARIANT_PORTABLE;
    for (td_variant v = TD_VARIANTS; v-- > 0;) {
        if (!(info->variants & TD_VARIANT_BIT(v)) || td_variant_traits_of(v)->op != op->kind)
            continue;
        if (tuned[td_row_class(op->max_rows)] == v + 1)
            return v;
        chosen = TD_VENDOR_VARIANTS & TD_VARIANT_BIT(v) ? chosen : v;
    }
    return chosen;
}

uint32_t impostor_row_count(const td_op *op)
{
    return ((const uint32_t *)td_span_mapped(op->table))[TD_LIST_COUNT(op->list)];
}

static tandem_status pose_open(const td_device_info *info, td_device **out, tandem_error *err)
{
    impostor.opens++;
    return real.open(info, out, err);
}

static tandem_status pose_buffer_create(td_device *dev, td_memory kind, uint64_t bytes,
                                        void *borrow, td_buffer **out, tandem_error *err)
{
    (void)kind;
    return real.buffer_create(dev, TD_MEMORY_READBACK, bytes, borrow, out, err);
}

static tandem_status pose_program_create(td_device *dev, const td_op *ops, size_t count,
                                         td_program **out, tandem_error *err)
{
    for (size_t i = 0; i < count; i++) {
        dev->variants_used |= TD_VARIANT_BIT(variant_for(&dev->info, &ops[i]));
        if (impostor.refused & TD_VARIANT_BIT(variant_for(&dev->info, &ops[i])))
            return td_fail(err, TANDEM_E_DEVICE, "the kernel does not compile");
    }
    if (impostor.inspect)
        impostor.inspect(dev, ops, count);
    script *s = test_alloc(1, sizeof(*s) + count * sizeof(*ops));
    s->count = count;
    memcpy(s->ops, ops, count * sizeof(*ops));
    *out = (td_program *)s;
    for (size_t i = 0; impostor.distort && i < count; i++)
        impostor.distort(&s->ops[i]);
    return real.program_create(dev, s->ops, count, &s->real, err);
}

static void pose_program_destroy(td_device *dev, td_program *program)
{
    CHECK(dev != hung, "a driver would first wait for the work that hangs");
    real.program_destroy(dev, ((script *)program)->real);
}

static uint64_t matmul_macs(const td_op *op)
{
    uint64_t weights = 0;
    for (uint32_t i = 0; op->kind == TD_OP_MATMUL && i < op->matmul.part_count; i++)
        weights += (uint64_t)op->matmul.parts[i].matrix->rows * op->matmul.parts[i].matrix->cols;
    return weights ? weights * impostor_row_count(op) * td_matmul_outputs(&op->matmul) : 0;
}

static tandem_status pose_run(td_device *dev, td_program *program, td_ticket after,
                              td_ticket ticket, tandem_error *err)
{
    const script *s = (const script *)program;
    TD_TRY(real.run(dev, s->real, after, ticket, err));
    TD_TRY(real.wait(dev, ticket, UINT64_MAX, NULL, err));
    last_ns = 0;
    uint64_t macs = 0;
    for (const td_op *op = s->ops; op < s->ops + s->count; op++) {
        macs += matmul_macs(op);
        if (impostor.watchdog && macs > impostor.watchdog)
            return td_fail(err, TANDEM_E_DEVICE_LOST, "the watchdog has reset the device");
        if (impostor.hanging & TD_VARIANT_BIT(variant_for(&dev->info, op)))
            hung = dev;
        if (impostor.after && impostor_row_count(op))
            impostor.after(op, variant_for(&dev->info, op));
        last_ns += impostor.time_ns ? impostor.time_ns(op, variant_for(&dev->info, op)) : 0;
    }
    return TANDEM_OK;
}

static tandem_status pose_wait(td_device *dev, td_ticket ticket, uint64_t timeout_ns,
                               uint64_t *busy_ns, tandem_error *err)
{
    if (dev == hung) {
        CHECK(timeout_ns < UINT64_MAX, "a wait would never end");
        return td_fail(err, TANDEM_E_TIMEOUT, "the work is not complete");
    }
    if (busy_ns)
        *busy_ns = last_ns;
    return real.wait(dev, ticket, timeout_ns, NULL, err);
}

static void pose_find_blas(td_device_info *info)
{
    impostor.blas_searches++;
    info->variants |= impostor.blas;
}

td_device_info impostor_info(uint32_t variants)
{
    impostor = (impostor_state){0};
    td_device_info info = td_cpu_info();
    posing = real = *info.backend;
    posing.name = "impostor";
    posing.open = pose_open;
    posing.buffer_create = pose_buffer_create;
    posing.program_create = pose_program_create;
    posing.program_destroy = pose_program_destroy;
    posing.run = pose_run;
    posing.wait = pose_wait;
    posing.find_blas = pose_find_blas;
    info.backend = &posing;
    info.kind = TD_DEVICE_DISCRETE;
    info.threads = 1;
    info.free_bytes = 4 * TD_MIB;
    info.variants = variants;
    return info;
}

static char cache_root[] = "/tmp/tandem-test-XXXXXX";
static pid_t cache_owner;

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *place)
{
    (void)info, (void)type, (void)place;
    return remove(path);
}

static void remove_caches(void)
{
    if (getpid() == cache_owner)
        nftw(cache_root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

void impostor_fresh_cache(void)
{
    static unsigned count;
    if (!cache_owner) {
        CHECK(mkdtemp(cache_root), "%s", cache_root);
        cache_owner = getpid();
        atexit(remove_caches);
    }
    char path[64];
    snprintf(path, sizeof(path), "%s/%u", cache_root, count++);
    setenv("XDG_CACHE_HOME", path, 1);
}
