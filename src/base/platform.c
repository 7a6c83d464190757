#include "base/platform.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/files.h"

#ifdef __linux__

#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

int platform_sync(int descriptor)
{
    return TEMP_FAILURE_RETRY(fsync(descriptor));
}

char *platform_descriptor_path(int descriptor)
{
    return string_format("/proc/self/fd/%d", descriptor);
}

char *platform_current_name(int descriptor)
{
    AUTO_FREE char *link = platform_descriptor_path(descriptor);
    return realpath(link, NULL);
}

struct timespec platform_modified(const struct stat *status)
{
    return status->st_mtim;
}

struct timespec platform_changed(const struct stat *status)
{
    return status->st_ctim;
}

void platform_sort(void *items, size_t count, size_t size, Comparison *compare, void *context)
{
    qsort_r(items, count, size, compare, context);
}

void platform_advise_huge_pages(void *pages, int64_t bytes)
{
    madvise(pages, bytes, MADV_HUGEPAGE);
}

void platform_populate_pages(void *pages, int64_t bytes)
{
    enum { POPULATE_WRITE = 23 }; /* older headers lack its name */
    madvise(pages, bytes, POPULATE_WRITE);
}

int64_t platform_core_cache_bytes(void)
{
    return max64(sysconf(_SC_LEVEL2_CACHE_SIZE), 0);
}

bool platform_obtain_tiles(void)
{
#ifdef __x86_64__
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
#else
    return false;
#endif
}

void platform_signal_when_orphaned(int number)
{
    prctl(PR_SET_PDEATHSIG, number);
}

uint64_t platform_thread_number(void)
{
    return gettid();
}

Cores platform_cores_of(pid_t process)
{
    Cores cores = {0};
    cpu_set_t allowed;
    if (sched_getaffinity(process, sizeof allowed, &allowed) != 0)
        return cores;
    for (int core = 0; core < MOST_CORES; core++)
        cores.count += cores.has[core] = CPU_ISSET(core, &allowed);
    return cores;
}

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
    int64_t figure = strtoll(start + strlen(label), &end, 0);
    return end == start + strlen(label) ? -1 : figure;
}

char *platform_program_path(void)
{
    return realpath("/proc/self/exe", NULL);
}

#ifdef PAWL_MANYLINUX
/* All that Debian 12's libarchive and expat need of a glibc newer than 2.34. */
void arc4random_buf(void *bytes, size_t count)
{
    for (size_t done = 0; done < count;) {
        long added = TEMP_FAILURE_RETRY(syscall(SYS_getrandom, (char *)bytes + done, count - done, 0));
        assert(added > 0);
        done += (size_t)added;
    }
}
#endif

bool platform_has_gpu_of(int vendor)
{
    enum { DISPLAY_CLASS = 3 };
    bool found = false;
    static const char FOLDER[] = "/sys/bus/pci/devices";
    AUTO_STRINGS names = {0};
    list_folder(FOLDER, &names, &(Error){0});
    for (int64_t i = 0; i < names.count && !found; i++) {
        AUTO_FREE char *device = path_join(FOLDER, names.items[i]);
        found =
            kernel_figure(device, "vendor", "") == vendor && kernel_figure(device, "class", "") >> 16 == DISPLAY_CLASS;
    }
    return found;
}

/* This process's control group, from lines such as "4:cpu,cpuacct:/job". Version 2's line has no controllers. */
static char *own_group(const char *controller)
{
    AUTO_FREE Buffer membership = {0};
    Error ignored;
    char *rest = read_file("/proc/self/cgroup", MIB, &membership, &ignored) ? membership.items : NULL;
    AUTO_FREE char *wanted = string_format(",%s,", controller);
    for (char *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        AUTO_FREE char *listed = line ? string_format(",%s,", controllers) : NULL;
        if (listed && strstr(listed, wanted))
            return string_copy(line);
    }
    return string_copy("");
}

/* The least that `measure` finds in this process's control group and the groups above it. Version 1 has a tree for
 * each controller, and version 2 a single one, for which `controller` is "". */
static int64_t tightest_group_limit(const char *controller, int64_t (*measure)(const char *group))
{
    AUTO_FREE char *root = string_format("/sys/fs/cgroup%s%s", *controller ? "/" : "", controller);
    AUTO_FREE char *own = own_group(controller), *group = string_format("%s%s", root, own);
    int64_t least = INT64_MAX;
    for (; strlen(group) >= strlen(root); *strrchr(group, '/') = '\0')
        least = min64(least, measure(group));
    return least;
}

static int64_t cores_of_quota(int64_t quota, int64_t period)
{
    return quota > 0 && period > 0 ? ceil_div(quota, period) : INT64_MAX;
}

static int64_t group_cores_v1(const char *group)
{
    return cores_of_quota(kernel_figure(group, "cpu.cfs_quota_us", ""), kernel_figure(group, "cpu.cfs_period_us", ""));
}

static int64_t group_cores_v2(const char *group)
{
    return cores_of_quota(kernel_figure(group, "cpu.max", ""), kernel_figure(group, "cpu.max", " "));
}

/* A group's total usage would count the page cache, which can be reclaimed. */
static int64_t memory_left(const char *group, const char *limit_file, const char *anonymous_label)
{
    int64_t limit = kernel_figure(group, limit_file, "");
    return limit < 0 ? INT64_MAX : limit - max64(kernel_figure(group, "memory.stat", anonymous_label), 0);
}

static int64_t group_memory_v1(const char *group)
{
    return memory_left(group, "memory.limit_in_bytes", "total_rss ");
}

static int64_t group_memory_v2(const char *group)
{
    return memory_left(group, "memory.max", "anon ");
}

int64_t platform_core_quota(void)
{
    return min64(tightest_group_limit("cpu", group_cores_v1), tightest_group_limit("", group_cores_v2));
}

int64_t platform_available_memory(void)
{
    int64_t available = kernel_figure("/proc", "meminfo", "MemAvailable:") * KIB;
    if (available < 0)
        available = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    int64_t limit = min64(tightest_group_limit("memory", group_memory_v1), tightest_group_limit("", group_memory_v2));
    return min64(available, limit);
}

int64_t platform_address_space(void)
{
    return max64(kernel_figure("/proc/self", "status", "VmSize:"), 0) * KIB;
}

int64_t platform_peak_memory(void)
{
    return max64(kernel_figure("/proc/self", "status", "VmHWM:"), 0) * KIB;
}

#elif defined(__APPLE__)

#include <ctype.h>
#include <limits.h>
#include <mach-o/dyld.h>
#include <mach/mach.h>
#include <pthread.h>
#include <sys/sysctl.h>

void *memrchr(const void *bytes, int byte, size_t count)
{
    const unsigned char *start = bytes;
    while (count-- > 0)
        if (start[count] == (unsigned char)byte)
            return (void *)(start + count);
    return NULL;
}

/* Where two names first differ within a number, the longer number sorts later. Leading zeros get no rule of their own.
 */
int strverscmp(const char *a, const char *b)
{
    size_t same = 0;
    while (a[same] && a[same] == b[same])
        same++;
    size_t digits_a = strspn(a + same, "0123456789"), digits_b = strspn(b + same, "0123456789");
    bool in_number = (digits_a && digits_b) || (same > 0 && isdigit((unsigned char)a[same - 1]));
    return in_number && digits_a != digits_b ? (digits_a < digits_b ? -1 : 1) : strcmp(a, b);
}

/* fsync() stops at the drive's own cache here. Network file systems have nothing more. */
int platform_sync(int descriptor)
{
    if (TEMP_FAILURE_RETRY(fcntl(descriptor, F_FULLFSYNC)) == 0)
        return 0;
    return errno == ENOTSUP || errno == ENOTTY || errno == EINVAL ? (int)TEMP_FAILURE_RETRY(fsync(descriptor)) : -1;
}

char *platform_descriptor_path(int descriptor)
{
    return string_format("/dev/fd/%d", descriptor);
}

char *platform_current_name(int descriptor)
{
    char path[PATH_MAX];
    return fcntl(descriptor, F_GETPATH, path) == 0 ? realpath(path, NULL) : NULL;
}

struct timespec platform_modified(const struct stat *status)
{
    return status->st_mtimespec;
}

struct timespec platform_changed(const struct stat *status)
{
    return status->st_ctimespec;
}

typedef struct {
    Comparison *compare;
    void *context;
} Order;

static int compare_in_order(void *context, const void *a, const void *b)
{
    const Order *order = context;
    return order->compare(a, b, order->context);
}

void platform_sort(void *items, size_t count, size_t size, Comparison *compare, void *context)
{
    qsort_r(items, count, size, &(Order){compare, context}, compare_in_order);
}

void platform_advise_huge_pages(void *pages, int64_t bytes)
{
    (void)pages, (void)bytes;
}

void platform_populate_pages(void *pages, int64_t bytes)
{
    (void)pages, (void)bytes;
}

static int64_t system_figure(const char *name)
{
    int64_t figure = 0; /* some are 32 bits, which are its low half */
    return sysctlbyname(name, &figure, &(size_t){sizeof figure}, NULL, 0) == 0 ? figure : 0;
}

int64_t platform_core_cache_bytes(void)
{
    return system_figure("hw.l2cachesize") / max64(system_figure("hw.perflevel0.cpusperl2"), 1);
}

bool platform_obtain_tiles(void)
{
    return false;
}

void platform_signal_when_orphaned(int number)
{
    (void)number;
}

uint64_t platform_thread_number(void)
{
    uint64_t number = 0;
    pthread_threadid_np(NULL, &number);
    return number;
}

/* No process is pinned, or has a quota. */
Cores platform_cores_of(pid_t process)
{
    (void)process;
    Cores cores = {.count = (int)min64(system_figure("hw.activecpu"), MOST_CORES)};
    memset(cores.has, true, cores.count);
    return cores;
}

int64_t platform_core_quota(void)
{
    return INT64_MAX;
}

int64_t platform_available_memory(void)
{
    vm_statistics64_data_t pages;
    mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
    if (host_statistics64(mach_host_self(), HOST_VM_INFO64, (host_info64_t)&pages, &count) != KERN_SUCCESS)
        return system_figure("hw.memsize");
    return ((int64_t)pages.free_count + pages.inactive_count) * (int64_t)vm_kernel_page_size;
}

char *platform_program_path(void)
{
    char path[PATH_MAX];
    return _NSGetExecutablePath(path, &(uint32_t){sizeof path}) == 0 ? realpath(path, NULL) : NULL;
}

/* CUDA does not run on macOS, so no GPU counts. */
bool platform_has_gpu_of(int vendor)
{
    (void)vendor;
    return false;
}

static mach_task_basic_info_data_t own_task(void)
{
    mach_task_basic_info_data_t info = {0};
    task_info(mach_task_self(), MACH_TASK_BASIC_INFO, (task_info_t)&info,
              &(mach_msg_type_number_t){MACH_TASK_BASIC_INFO_COUNT});
    return info;
}

int64_t platform_address_space(void)
{
    return (int64_t)own_task().virtual_size;
}

int64_t platform_peak_memory(void)
{
    return (int64_t)own_task().resident_size_max;
}

#else
#error "pawl runs on Linux and macOS; another system needs its own section of this file"
#endif
