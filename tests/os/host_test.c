/* Limits are read from trees that stand in for /proc and /sys. */
#include <ftw.h>
#include <sys/stat.h>

#include "os/file.h"
#include "os/host.h"
#include "support/test.h"

#define V2 "sys/fs/cgroup/"

static void write_file(const char *root, const char *name, const char *text)
{
    td_path path = td_path_join(root, name);
    for (char *slash = path.text + 1; (slash = strchr(slash, '/')) != NULL; *slash++ = '/') {
        *slash = '\0';
        mkdir(path.text, 0700);
    }
    FILE *file = fopen(path.text, "w");
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0, "%s", path.text);
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk)
{
    (void)info;
    (void)type;
    (void)walk;
    return remove(path);
}

static void test_cgroup_limits(void **state)
{
    (void)state;
    static const struct {
        const char *name, *groups, *files[4][2];
        uint64_t free_bytes;
        uint32_t cpus; /* 0: all */
    } cases[] = {
        {"no limit",
         "0::/a\n",
         {{V2 "a/memory.max", "max\n"}, {V2 "a/cpu.max", "max 100000\n"}},
         1024000,
         0},
        {"version 2",
         "0::/a\n",
         {{V2 "a/memory.max", "9000\n"},
          {V2 "a/memory.current", "2000\n"},
          {V2 "a/cpu.max", "50000 100000\n"}},
         7000,
         1},
        {"a parent's limit",
         "0::/a/b\n",
         {{V2 "a/b/memory.max", "9000\n"}, {V2 "a/memory.high", "5000\n"}},
         5000,
         0},
        {"a container's own root", "0::/\n", {{V2 "memory.max", "3000\n"}}, 3000, 0},
        {"cached files can be dropped",
         "0::/a\n",
         {{V2 "a/memory.max", "9000\n"},
          {V2 "a/memory.current", "8000\n"},
          {V2 "a/memory.stat", "anon 1\ninactive_file 4000\nactive_file 3000\n"}},
         8000,
         0},
        {"over the limit",
         "0::/a\n",
         {{V2 "a/memory.high", "100\n"}, {V2 "a/memory.current", "200\n"}},
         0,
         0},
        {"version 1",
         "4:memory:/m\n3:cpuset:/\n2:cpu,cpuacct:/c\n0::/\n",
         {{V2 "memory/m/memory.limit_in_bytes", "6000\n"},
          {V2 "memory/m/memory.usage_in_bytes", "500\n"},
          {V2 "cpu/c/cpu.cfs_quota_us", "100000\n"},
          {V2 "cpu/c/cpu.cfs_period_us", "100000\n"}},
         5500,
         1},
    };
    for (size_t i = 0; i < TD_COUNT(cases); i++) {
        char root[] = "/tmp/tandem-host-XXXXXX";
        assert_non_null(mkdtemp(root));
        uint32_t all = td_host_cpu_count(root);
        write_file(root, "proc/meminfo", "MemTotal: 9999 kB\nMemAvailable:    1000 kB\n");
        write_file(root, "proc/self/cgroup", cases[i].groups);
        for (size_t f = 0; f < 4 && cases[i].files[f][0]; f++)
            write_file(root, cases[i].files[f][0], cases[i].files[f][1]);

        uint64_t free_bytes = td_host_memory_free(root).free_bytes;
        uint32_t cpus = td_host_cpu_count(root);
        nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
        CHECK(free_bytes == cases[i].free_bytes, "%s: %" PRIu64 " bytes", cases[i].name,
              free_bytes);
        CHECK(cpus == (cases[i].cpus ? cases[i].cpus : all), "%s: %u CPUs", cases[i].name, cpus);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_cgroup_limits)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
