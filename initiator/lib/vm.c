/* In a guest: finds the ivshmem device that `laneway vm attach` made for a URL, and takes it. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "initiator/lib/region.h"

#define IVSHMEM_ALIAS "pci:v00001AF4d00001110"
enum { ANSWER_POLL_US = 1000 };

static bool is_ivshmem(int folder)
{
    char alias[sizeof(IVSHMEM_ALIAS)] = "";
    int fd = openat(folder, "modalias", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool matches = read(fd, alias, sizeof(alias) - 1) > 0 && strcmp(alias, IVSHMEM_ALIAS) == 0;
    close(fd);
    return matches;
}

/* No driver claims the device, so nothing else would make it answer. */
static void enable(int folder)
{
    char state;
    int fd = openat(folder, "enable", O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return;
    if (read(fd, &state, 1) == 1 && state == '0')
        (void)!pwrite(fd, "1", 1, 0);
    close(fd);
}

static bool map_device(int folder, struct region *region)
{
    enable(folder);
    struct stat facts;
    int fd = openat(folder, "resource2", O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return false;
    if (fstat(fd, &facts) != 0 || facts.st_size < REGION_BUFFERS_OFFSET ||
        !region_map(region, fd, facts.st_size)) {
        close(fd);
        return false;
    }
    region->device_fd = fd;
    return true;
}

static bool share_an_address(char *labelled, const char *wanted)
{
    char list[sizeof(((struct broker_request *)0)->addresses) + 1], word[sizeof(list) + 1], *rest;
    (void)snprintf(list, sizeof(list), " %s", wanted);
    for (char *next = strtok_r(labelled, " ", &rest); next; next = strtok_r(NULL, " ", &rest)) {
        (void)snprintf(word, sizeof(word), " %s ", next);
        if (strstr(list, word))
            return true;
    }
    return false;
}

/* A name alone is not enough: another server may have a volume of the same name. */
static bool is_for(struct vm_label *label, const struct broker_request *request)
{
    label->request.addresses[sizeof(label->request.addresses) - 1] = '\0';
    label->reply.text[NVME_NQN_MAX_BYTES] = '\0';
    const char *nqn = label->reply.text, *colon = strrchr(nqn, ':');
    return memcmp(label->magic, VM_LABEL_MAGIC, sizeof(label->magic)) == 0 &&
           label->request.version == REGION_VERSION && label->reply.block_shift <= 12 &&
           label->request.port == request->port &&
           request->nsid == (request->nsid ? label->reply.nsid : label->request.nsid) &&
           (!strcmp(request->name, nqn) || (colon && !strcmp(request->name, colon + 1))) &&
           share_an_address(label->request.addresses, request->addresses);
}

static void ask(struct region *region, unsigned path)
{
    _Atomic uint32_t *asked = &header_of(region)->session.asked;
    *asked = region->vm_asked = (*asked | VM_PATH_MASK) + 1 + path;
}

/* Returns 0 or an errno. */
static int open_session(struct region *region, enum local_path path,
                        const struct region_request *wanted)
{
    memcpy(header_of(region)->session.id, wanted->session_id, SESSION_ID_BYTES);
    ask(region, path);
    uint64_t deadline_ns = monotonic_ns() + wanted->timeout_ms * NS_PER_MS, answer;
    while ((uint32_t)(answer = header_of(region)->session.answer) != region->vm_asked) {
        if (monotonic_ns() > deadline_ns)
            return ETIMEDOUT;
        usleep(ANSWER_POLL_US);
    }
    region->path = path;
    return (uint8_t)(answer >> 32);
}

static bool take(struct region *region, const struct region_request *wanted,
                 struct broker_reply *reply)
{
    enum path path = wanted->address->path;
    if (flock(region->device_fd, LOCK_EX | LOCK_NB) != 0)
        return REFUSAL(reply, -EBUSY, "a device serves one session at a time; attach another");
    int error =
        open_session(region, path == PATH_AUTO ? LOCAL_DIRECT : (enum local_path)path, wanted);
    if (error == EACCES && path == PATH_AUTO)
        error = open_session(region, LOCAL_SHARED, wanted);
    if (error == EACCES)
        return REFUSAL(reply, -EACCES, "the device's tenant may not use it from a VM");
    return !error ||
           REFUSAL(reply, -error, "the target gave the device no session: %s", strerror(error));
}

static bool try_device(int folder, const struct broker_request *request,
                       const struct region_request *wanted, struct region *region,
                       struct broker_reply *reply)
{
    if (!map_device(folder, region))
        return reply->not_here && errno == EACCES &&
               REFUSAL(reply, -EACCES, "no permission for an ivshmem device's resource2 in /sys");
    struct vm_label label = header_of(region)->label;
    if (is_for(&label, request) && take(region, wanted, reply)) {
        *reply = label.reply;
        return true;
    }
    region_close(region);
    return false;
}

bool vm_attach(const struct broker_request *request, const struct region_request *wanted,
               struct region *region, struct broker_reply *reply)
{
    glob_t devices = {0};
    (void)glob("/sys/bus/pci/devices/*", 0, NULL, &devices);
    bool attached = false;
    for (size_t i = 0; i < devices.gl_pathc && !attached; i++) {
        int folder = open(devices.gl_pathv[i], O_PATH | O_CLOEXEC);
        if (folder < 0)
            continue;
        attached = is_ivshmem(folder) && try_device(folder, request, wanted, region, reply);
        close(folder);
    }
    globfree(&devices);
    return attached;
}

bool vm_is_served(const struct region *region)
{
    return header_of(region)->session.answer == vm_answer(region->vm_asked, 0);
}

void vm_leave(struct region *region)
{
    if (region->vm_asked)
        ask(region, VM_PATH_MASK);
    close(region->device_fd);
}
