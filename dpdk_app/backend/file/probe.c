/*
 * laneway-probe: says what paths lead to, as the target will see it. It reads a JSON list of
 * {path, create}, and prints an object on a line for each, as soon as it knows. It is a program of
 * its own, so that a disk that hangs holds up no more than one of its threads.
 */
#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <libgen.h>
#include <limits.h>
#include <linux/fs.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/util.h"
#include "dpdk_app/backend/file/backing.h"

static json_t *describe_open(int fd, const char *path)
{
    struct stat facts;
    if (fstat(fd, &facts) != 0 || (!S_ISREG(facts.st_mode) && !S_ISBLK(facts.st_mode)))
        return json_pack("{si}", "errno", ENOTBLK);
    uint64_t bytes = facts.st_size;
    int block_bytes = 512;
    bool is_device = S_ISBLK(facts.st_mode);
    if (is_device &&
        (ioctl(fd, BLKGETSIZE64, &bytes) != 0 || ioctl(fd, BLKSSZGET, &block_bytes) != 0))
        return json_pack("{si}", "errno", errno);
    char backing[512];
    backing_describe(fd, path, backing, sizeof(backing));
    return json_pack("{ss sI sI si sb sb}", "backing", backing, "size_bytes", (json_int_t)bytes,
                     "allocated_bytes", (json_int_t)facts.st_blocks * 512, "block_size",
                     block_bytes, "is_device", is_device, "writable", access(path, W_OK) == 0);
}

static json_t *describe_space(const char *place)
{
    struct statvfs space;
    struct stat facts;
    if (statvfs(place, &space) != 0 || stat(place, &facts) != 0)
        return NULL;
    uint64_t free_bytes = (geteuid() ? space.f_bavail : space.f_bfree) * space.f_frsize;
    return json_pack("{sI so* sb}", "filesystem", (json_int_t)facts.st_dev, "free_bytes",
                     space.f_blocks ? json_integer((json_int_t)free_bytes) : NULL, "writable",
                     access(place, W_OK) == 0);
}

static void *answer(void *question)
{
    const char *path = json_string_value(json_object_get(question, "path")) ?: "";
    int flags = O_RDONLY | O_NONBLOCK | O_CLOEXEC, fd = open(path, flags);
    if (fd < 0 && errno == ENOENT && json_is_true(json_object_get(question, "create")) &&
        (fd = open(path, flags | O_CREAT, 0600)) >= 0 &&
        (fsync(fd) != 0 || !backing_sync_folder(path)))
        fd = -1;
    json_t *facts = fd < 0 ? json_pack("{si}", "errno", errno) : describe_open(fd, path);
    char folder[PATH_MAX];
    (void)snprintf(folder, sizeof(folder), "%s", path);
    json_object_update_missing_new(facts, describe_space(fd < 0 ? dirname(folder) : path));
    json_object_set_new(facts, "path", json_string(path));
    if (fd >= 0)
        close(fd);
    flockfile(stdout);
    (void)json_dumpf(facts, stdout, JSON_COMPACT);
    (void)putchar('\n');
    (void)fflush(stdout);
    funlockfile(stdout);
    json_decref(facts);
    return NULL;
}

int main(void)
{
    static json_t *questions;
    questions = json_loadf(stdin, 0, NULL);
    pthread_attr_t detached;
    pthread_attr_init(&detached);
    pthread_attr_setdetachstate(&detached, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&detached, (size_t)256 * KIB);
    for (size_t i = 0; i < json_array_size(questions); i++) {
        pthread_t thread;
        if (pthread_create(&thread, &detached, answer, json_array_get(questions, i)) != 0)
            answer(json_array_get(questions, i));
    }
    pthread_exit(NULL);
}
