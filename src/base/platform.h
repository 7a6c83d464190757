/* Whatever pawl needs that POSIX lacks. platform.c has each for Linux and for macOS, and no other file names either
 * system. scripts/packages has Homebrew's names for the libraries. */
#pragma once

#include <errno.h>
#include <locale.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/common.h"

#ifdef __APPLE__
#include <xlocale.h>

#define SHARED_LIBRARY_SUFFIX ".dylib"
#define UTF8_LOCALE "en_US.UTF-8"
#define EUCLEAN EBADMSG /* a file system has found itself damaged */

/* As glibc has them. */
#define TEMP_FAILURE_RETRY(call)                         \
    ({                                                   \
        long result_;                                    \
        while ((result_ = (call)) < 0 && errno == EINTR) \
            continue;                                    \
        result_;                                         \
    })
void *memrchr(const void *bytes, int byte, size_t count);
int strverscmp(const char *a, const char *b);
#else
#define SHARED_LIBRARY_SUFFIX ".so"
#define UTF8_LOCALE "C.UTF-8"
#endif

/* fsync(), including the drive's own cache. */
int platform_sync(int descriptor);

/* A name by which the open file can be opened again. */
char *platform_descriptor_path(int descriptor);

/* The name that an open file or folder has now, or NULL. */
char *platform_current_name(int descriptor);

/* The running program's file, or NULL. */
char *platform_program_path(void);

/* Whether the machine has a display adapter or accelerator of this PCI vendor, with a driver or without. */
bool platform_has_gpu_of(int vendor);

/* When the contents last changed, and when they or the attributes did. Programs can set only the first. */
struct timespec platform_modified(const struct stat *status);
struct timespec platform_changed(const struct stat *status);

typedef int Comparison(const void *a, const void *b, void *context);
void platform_sort(void *items, size_t count, size_t size, Comparison *compare, void *context);

/* Only advice: small pages work too. */
void platform_advise_huge_pages(void *pages, int64_t bytes);

/* Faults the pages in as a write would, and changes none of them. Also only advice: it needs Linux 5.14. */
void platform_populate_pages(void *pages, int64_t bytes);

/* The largest cache that is private to a core, or 0 if the system does not say. */
int64_t platform_core_cache_bytes(void);

/* Requests permission to use AMX's tile registers. */
bool platform_obtain_tiles(void);

/* Asks for this signal when the parent process ends, also after an exec. macOS cannot do it. */
void platform_signal_when_orphaned(int number);

/* An id that no other running thread on this machine has. */
uint64_t platform_thread_number(void);

enum { MOST_CORES = 1024 };
typedef struct {
    bool has[MOST_CORES];
    int count; /* 0 if the system does not say */
} Cores;

/* A process's CPU affinity; 0 means this process. */
Cores platform_cores_of(pid_t process);

/* The cores' worth of time that a container gives this process, or INT64_MAX. */
int64_t platform_core_quota(void);

/* Bytes that can be allocated without swapping, within a container's limit. */
int64_t platform_available_memory(void);

/* Bytes of this process: its address space, and the most memory that it has held. */
int64_t platform_address_space(void);
int64_t platform_peak_memory(void);
