/* The CPU's workers, on trees that stand in for /sys. */
#include <stdatomic.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "cpu/team.h"
#include "os/file.h"
#include "support/test.h"

#define SYSTEM "sys/devices/system/"
#define MOST_ITEMS 300U

static td_topology read_tree(const char *const files[][2], size_t count)
{
    char root[] = P_tmpdir "/tandem-topology-XXXXXX";
    CHECK(mkdtemp(root), "no temporary folder");
    for (size_t i = 0; i < count; i++) {
        td_path path = td_path_join(root, files[i][0]);
        for (char *slash = path.text + 1; (slash = strchr(slash, '/')) != NULL; *slash++ = '/') {
            *slash = '\0';
            mkdir(path.text, 0700);
        }
        FILE *file = fopen(path.text, "w");
        CHECK(file && fputs(files[i][1], file) >= 0 && fclose(file) == 0, "%s", path.text);
    }
    td_topology topology;
    td_topology_read(root, &topology);
    for (size_t i = 0; i < count; i++) {
        td_path path = td_path_join(root, files[i][0]);
        while (strlen(path.text) >= strlen(root) && remove(path.text) == 0)
            *strrchr(path.text, '/') = '\0';
    }
    return topology;
}

/* Leaves the process two CPUs. */
static void take_two_cpus(size_t cpus[2])
{
    cpu_set_t allowed, two;
    CPU_ZERO(&two);
    CHECK(sched_getaffinity(0, sizeof(allowed), &allowed) == 0, "no affinity mask");
    if (CPU_COUNT(&allowed) < 2)
        skip();
    for (size_t cpu = 0, found = 0; found < 2; cpu++) {
        cpus[found] = cpu;
        if (CPU_ISSET(cpu, &allowed))
            CPU_SET(cpus[found++], &two);
    }
    CHECK(sched_setaffinity(0, sizeof(two), &two) == 0, "cannot set the affinity");
}

static void test_siblings_are_one_core(void **state)
{
    (void)state;
    size_t cpus[2];
    take_two_cpus(cpus);
    char name[96], list[32];
    snprintf(name, sizeof(name), SYSTEM "cpu/cpu%zu/topology/thread_siblings_list", cpus[0]);
    snprintf(list, sizeof(list), "%zu,%zu\n", cpus[0], cpus[1]);
    CHECK(read_tree((const char *const[][2]){{name, list}}, 1).cores == 1, "%s", list);
    snprintf(list, sizeof(list), "%zu,1000-1001\n", cpus[0]);
    CHECK(read_tree((const char *const[][2]){{name, list}}, 1).cores == 2, "%s", list);
}

typedef struct loop {
    _Atomic uint32_t runs[MOST_ITEMS];
    _Atomic uint32_t arrived;
    cpu_set_t masks[2];
} loop;

static void count_run(const void *context, uint32_t item)
{
    ((loop *)context)->runs[item]++;
}

/* In stripes 1, 0, 1, 0 and so on. */
static const void *memory_of(const void *context, uint32_t item)
{
    (void)context;
    return (const void *)(uintptr_t)((item + 1) * (16 * TD_MIB)); /* NOLINT: never read */
}

static void test_every_item_runs_once(void **state)
{
    (void)state;
    for (uint32_t threads = 1; threads <= 7; threads += 2) {
        td_topology topology;
        td_topology_read("", &topology);
        topology.nodes[1] = topology.nodes[2] = topology.nodes[0];
        topology.node_count = threads % 3 + 1;
        td_team *team;
        CHECK_OK(td_team_create_on(&topology, threads, &team, &err));
        for (uint32_t round = 0; round < 1000; round++) {
            loop l = {0};
            uint32_t count = test_below(round % 2 ? MOST_ITEMS : 9);
            td_team_run_near(team, count, count_run, memory_of, &l);
            for (uint32_t i = 0; i < MOST_ITEMS; i++)
                CHECK(l.runs[i] == (i < count), "%u threads, item %u of %u", threads, i, count);
            if (round % 100 == 0)
                nanosleep(&(struct timespec){0, 1000000}, NULL); /* the helpers fall asleep */
        }
        td_team_destroy(team);
    }
}

/* Neither thread can take both items, since each waits for the other. */
static void meet(const void *context, uint32_t item)
{
    loop *l = (loop *)context;
    sched_getaffinity(0, sizeof(cpu_set_t), &l->masks[item]);
    for (l->arrived++; l->arrived < 2;)
        td_thread_yield();
}

static void test_items_go_to_their_node(void **state)
{
    (void)state;
    size_t cpus[2];
    take_two_cpus(cpus);
    char first[32], second[32];
    snprintf(first, sizeof(first), "0-%zu\n", cpus[0]);
    snprintf(second, sizeof(second), "%zu-999\n", cpus[1]);
    const char *const files[][2] = {{SYSTEM "node/online", "0-1,3\n"},
                                    {SYSTEM "node/node0/cpulist", first},
                                    {SYSTEM "node/node1/cpulist", "1000\n"},
                                    {SYSTEM "node/node3/cpulist", second}};
    td_topology topology = read_tree(files, TD_COUNT(files));
    CHECK(topology.node_count == 2 && topology.nodes[1].id == 3, "%u nodes", topology.node_count);

    td_team *team;
    loop l = {0};
    CHECK_OK(td_team_create_on(&topology, 2, &team, &err));
    td_team_run_near(team, 2, meet, memory_of, &l);
    td_team_destroy(team);
    CHECK(CPU_COUNT(&l.masks[0]) == 1 && CPU_ISSET(cpus[1], &l.masks[0]), "item 0 ran elsewhere");
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_every_item_runs_once),
                                       cmocka_unit_test(test_siblings_are_one_core),
                                       cmocka_unit_test(test_items_go_to_their_node)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
