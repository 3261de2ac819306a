#include "os/host.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/arith.h"
#include "os/file.h"

#define UNLIMITED UINT64_MAX
#define LINE_BYTES 1024

/* Copies what follows `key` on the first line of folder/name that starts with it. */
static bool read_field(const char *folder, const char *name, const char *key, char out[LINE_BYTES])
{
    FILE *file = fopen(td_path_join(folder, name).text, "re");
    if (!file)
        return false;
    bool found = false;
    size_t key_len = strlen(key);
    while (!found && fgets(out, LINE_BYTES, file))
        found = strncmp(out, key, key_len) == 0;
    fclose(file);
    if (found) {
        const char *value = out + key_len + strspn(out + key_len, " \t:");
        memmove(out, value, strlen(value) + 1);
        out[strcspn(out, "\n")] = '\0';
    }
    return found;
}

/* "max", "-1" and a missing file all give `fallback`. */
static uint64_t read_number(const char *folder, const char *name, const char *key,
                            uint64_t fallback)
{
    char text[LINE_BYTES];
    if (!read_field(folder, name, key, text) || text[0] < '0' || text[0] > '9')
        return fallback;
    return strtoull(text, NULL, 10);
}

static bool lists_controller(const char *list, const char *controller)
{
    char padded[LINE_BYTES + 2], wanted[32];
    snprintf(padded, sizeof(padded), ",%s,", list);
    snprintf(wanted, sizeof(wanted), ",%s,", controller);
    return strstr(padded, wanted) != NULL;
}

typedef uint64_t cgroup_limit_fn(const char *folder);

/* Limits are inherited, so this looks at `group` and at each of its parents. */
static uint64_t least_towards_root(const char *mount, char *group, cgroup_limit_fn *limit)
{
    uint64_t least = UNLIMITED;
    for (char *slash = group + strlen(group); slash; slash = strrchr(group, '/')) {
        *slash = '\0';
        uint64_t value = limit(td_path_join(mount, group).text);
        least = TD_MIN(least, value);
    }
    return least;
}

/* Lines of /proc/self/cgroup read "id:controllers:/group"; version 2 lists no controllers. */
static uint64_t cgroup_limit(const char *root, const char *controller, cgroup_limit_fn *limit)
{
    FILE *file = fopen(td_path_join(root, "proc/self/cgroup").text, "re");
    if (!file)
        return UNLIMITED;
    uint64_t least = UNLIMITED;
    td_path mounts = td_path_join(root, "sys/fs/cgroup");
    char line[LINE_BYTES];
    while (fgets(line, sizeof(line), file)) {
        char *controllers = strchr(line, ':');
        char *group = controllers ? strchr(++controllers, ':') : NULL;
        if (!group)
            continue;
        *group++ = '\0';
        group[strcspn(group, "\n")] = '\0';
        if (*controllers && !lists_controller(controllers, controller))
            continue;
        td_path mount = td_path_join(mounts.text, *controllers ? controller : "");
        uint64_t value = least_towards_root(mount.text, group, limit);
        least = TD_MIN(least, value);
    }
    fclose(file);
    return least;
}

/* Cached file pages count as used, but the kernel gives them up before it enforces a limit. */
static uint64_t cgroup_memory_free(const char *folder)
{
    static const struct {
        const char *limit, *used, *inactive_cache, *active_cache;
    } versions[] = {
        {"memory.max", "memory.current", "inactive_file ", "active_file "},
        {"memory.high", "memory.current", "inactive_file ", "active_file "},
        {"memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file ",
         "total_active_file "},
    };
    uint64_t least = UNLIMITED;
    for (size_t i = 0; i < TD_COUNT(versions); i++) {
        uint64_t limit = read_number(folder, versions[i].limit, "", UNLIMITED);
        if (limit == UNLIMITED)
            continue;
        uint64_t used = read_number(folder, versions[i].used, "", 0);
        uint64_t cache = read_number(folder, "memory.stat", versions[i].inactive_cache, 0) +
                         read_number(folder, "memory.stat", versions[i].active_cache, 0);
        used = TD_SUB_OR_ZERO(used, cache);
        least = TD_MIN(least, TD_SUB_OR_ZERO(limit, used));
    }
    return least;
}

static uint64_t cgroup_cpus(const char *folder)
{
    uint64_t quota = read_number(folder, "cpu.cfs_quota_us", "", 0);
    uint64_t period = read_number(folder, "cpu.cfs_period_us", "", 0);
    char text[LINE_BYTES];
    if (read_field(folder, "cpu.max", "", text)) {
        char *rest;
        quota = strtoull(text, &rest, 10);
        period = strtoull(rest, NULL, 10);
    }
    return quota && period ? TD_DIV_UP(quota, period) : UNLIMITED;
}

static uint64_t resource_free(const char *root, const struct rlimit *limit, const char *used_key)
{
    if (limit->rlim_cur == RLIM_INFINITY)
        return UNLIMITED;
    uint64_t used = read_number(root, "proc/self/status", used_key, 0) * TD_KIB;
    return TD_SUB_OR_ZERO(limit->rlim_cur, used);
}

uint64_t td_host_address_space_free(const char *root)
{
    struct rlimit address = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_AS, &address);
    return resource_free(root, &address, "VmSize");
}

static td_host_memory lesser(td_host_memory a, td_host_memory b)
{
    return b.free_bytes < a.free_bytes ? b : a;
}

td_host_memory td_host_ram_free(const char *root)
{
    uint64_t ram_kib = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE) / TD_KIB;
    uint64_t available = read_number(root, "proc/meminfo", "MemAvailable", ram_kib / 2) * TD_KIB;
    uint64_t in_cgroup = cgroup_limit(root, "memory", cgroup_memory_free);
    return lesser((td_host_memory){available, "free RAM"},
                  (td_host_memory){in_cgroup, "the cgroup's memory limit"});
}

td_host_memory td_host_memory_free(const char *root)
{
    struct rlimit data = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_DATA, &data);
    td_host_memory address = {td_host_address_space_free(root),
                              "the address-space limit (ulimit -v)"};
    td_host_memory writable = {resource_free(root, &data, "VmData"), "the data limit (ulimit -d)"};
    return lesser(lesser(td_host_ram_free(root), address), writable);
}

uint32_t td_host_cpu_count(const char *root)
{
    cpu_set_t mask;
    long count = sched_getaffinity(0, sizeof(mask), &mask) == 0 ? CPU_COUNT(&mask)
                                                                : sysconf(_SC_NPROCESSORS_ONLN);
    uint64_t quota = cgroup_limit(root, "cpu", cgroup_cpus);
    return count > 0 ? (uint32_t)TD_MIN((uint64_t)count, quota) : 1;
}

void td_host_cpu_name(char *name, size_t capacity)
{
    char text[LINE_BYTES];
    bool named = read_field("/proc", "cpuinfo", "model name", text);
    snprintf(name, capacity, "%s", named ? text : "CPU");
}
