#include "base/machine.h"

#include <sched.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "base/files.h"
#include "base/words.h"

/* The number after `label` in one of the kernel's text files, or -1 if there is none ("max" is none). */
static int64_t kernel_figure(const char *folder, const char *name, const char *label)
{
    AUTO_FREE char *path = path_join(folder, name);
    AUTO_FREE Buffer text = {0};
    Error ignored;
    const char *start = read_file(path, MIB, &text, &ignored) ? strstr(text.items, label) : NULL;
    if (!start)
        return -1;
    char *end;
    int64_t figure = strtoll(start + strlen(label), &end, 10);
    return end == start + strlen(label) ? -1 : figure;
}

/* The least that `measure` finds in this process's control group (version 2) and the groups above it. */
static int64_t tightest_group_limit(int64_t (*measure)(const char *group))
{
    static const char root[] = "/sys/fs/cgroup";
    AUTO_FREE Buffer membership = {0};
    Error ignored;
    const char *own = read_file("/proc/self/cgroup", MIB, &membership, &ignored) ? strstr(membership.items, "0::") : 0;
    own = own ? own + strlen("0::") : "";
    AUTO_FREE char *group = string_format("%s%.*s", root, (int)strcspn(own, "\n"), own);
    int64_t least = INT64_MAX;
    for (; strlen(group) >= strlen(root); *strrchr(group, '/') = '\0')
        least = min64(least, measure(group));
    return least;
}

static int64_t group_cores(const char *group)
{
    int64_t quota = kernel_figure(group, "cpu.max", ""), period = kernel_figure(group, "cpu.max", " ");
    return quota > 0 && period > 0 ? ceil_div(quota, period) : INT64_MAX;
}

static int64_t group_memory(const char *group)
{
    /* memory.current would count the page cache, which gives way. */
    int64_t limit = kernel_figure(group, "memory.max", "");
    return limit < 0 ? INT64_MAX : limit - max64(kernel_figure(group, "memory.stat", "anon "), 0);
}

int machine_cores(void)
{
    cpu_set_t allowed;
    int64_t cores =
        sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
    return (int)max64(min64(cores, tightest_group_limit(group_cores)), 1);
}

int64_t machine_available_memory(int processes)
{
    int64_t available = kernel_figure("/proc", "meminfo", "MemAvailable:") * KIB;
    if (available < 0)
        available = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    available = min64(available, tightest_group_limit(group_memory)) / processes;
    struct rlimit space;
    if (getrlimit(RLIMIT_AS, &space) == 0 && space.rlim_cur != RLIM_INFINITY)
        available = min64(available, (int64_t)space.rlim_cur - kernel_figure("/proc/self", "status", "VmSize:") * KIB);
    return max64(available, 0);
}

int64_t machine_peak_memory(void)
{
    return max64(kernel_figure("/proc/self", "status", "VmHWM:"), 0) * KIB;
}

double machine_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
