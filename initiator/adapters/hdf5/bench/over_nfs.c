/*
 * The benchmark's NFS baseline. Preloaded, it stands in for as much of liblaneway as the HDF5
 * driver uses, and takes a file at an nfs:// URL for the volume. So NFS gets the same program,
 * coalescing, read-ahead and depth, and only the transport differs.
 */
#include <err.h>
#include <fcntl.h>
#include <laneway.h>
#include <poll.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

#include <nfsc/libnfs.h>

#include "common/list.h"

enum { DEPTH = 128, COMMAND_BYTES = MIB, TIMEOUT_MS = 30000 };

struct laneway_request {
    struct list link;
    struct laneway *session;
    bool fua;
    unsigned unfinished;
    struct laneway_completion completion;
};

struct laneway {
    struct nfs_context *nfs;
    struct nfsfh *file;
    uint64_t file_bytes;
    struct list free, done;
    struct laneway_request requests[DEPTH];
};

struct command {
    struct laneway_request *request;
    void *read_buffer;
    size_t bytes;
};

/* A measurement that fails is of no use, so any failure ends the program. */
static void require(const struct laneway *session, bool succeeded)
{
    if (!succeeded)
        errx(1, "NFS failed: %s", nfs_get_error(session->nfs));
}

int laneway_connect(const char *url, const struct laneway_options *options, struct laneway **result)
{
    (void)options;
    struct laneway *session = *result = calloc(1, sizeof(*session));
    if (!session || !(session->nfs = nfs_init_context()))
        errx(1, "no memory for an NFS client");
    struct nfs_stat_64 facts;
    struct nfs_url *place = nfs_parse_url_full(session->nfs, url);
    require(session, place && nfs_mount(session->nfs, place->server, place->path) == 0 &&
                         nfs_open(session->nfs, place->file, O_RDWR, &session->file) == 0 &&
                         nfs_fstat64(session->nfs, session->file, &facts) == 0);
    nfs_destroy_url(place);
    session->file_bytes = facts.nfs_size;
    list_init(&session->free);
    list_init(&session->done);
    for (unsigned i = 0; i < DEPTH; i++)
        list_append(&session->free, &session->requests[i].link);
    return 0;
}

void laneway_close(struct laneway *session)
{
    require(session, nfs_close(session->nfs, session->file) == 0);
    nfs_destroy_context(session->nfs);
    free(session);
}

int laneway_get_info(const struct laneway *session, struct laneway_info *info)
{
    *info = (struct laneway_info){sizeof(*info), session->file_bytes, 4096, .path = "tcp",
                                  .subsystem_nqn = ""};
    return 0;
}

void *laneway_alloc(struct laneway *session, size_t bytes)
{
    (void)session;
    return malloc(bytes);
}

void laneway_free(struct laneway *session, void *buffer)
{
    (void)session;
    free(buffer);
}

struct laneway_request *laneway_get_request(struct laneway *session)
{
    struct laneway_request *request = LIST_FRONT(&session->free, struct laneway_request, link);
    list_remove(&request->link);
    *request = (struct laneway_request){.session = session};
    return request;
}

static void finish(int result, struct nfs_context *nfs, void *data, void *context)
{
    (void)nfs;
    struct command *command = context;
    struct laneway_request *request = command->request;
    require(request->session, result == (int)command->bytes);
    if (command->read_buffer)
        memcpy(command->read_buffer, data, command->bytes);
    free(command);
    if (--request->unfinished)
        return;
    if (request->fua) {
        request->fua = false;
        laneway_prep_flush(request);
    } else {
        list_append(&request->session->done, &request->link);
    }
}

static struct command *new_command(struct laneway_request *request, void *read_buffer, size_t bytes)
{
    struct command *command = malloc(sizeof(*command));
    if (!command)
        errx(1, "no memory for an NFS command");
    *command = (struct command){request, read_buffer, bytes};
    request->unfinished++;
    return command;
}

void laneway_prep_read(struct laneway_request *request, void *buffer, size_t bytes, uint64_t offset)
{
    struct laneway *session = request->session;
    for (size_t done = 0; done < bytes; done += COMMAND_BYTES) {
        size_t count = MIN(bytes - done, COMMAND_BYTES);
        require(session, nfs_pread_async(session->nfs, session->file, offset + done, count, finish,
                                         new_command(request, (char *)buffer + done, count)) == 0);
    }
}

/* The driver writes a window at most. */
void laneway_prep_write(struct laneway_request *request, const void *buffer, size_t bytes,
                        uint64_t offset)
{
    struct laneway *session = request->session;
    require(session, nfs_pwrite_async(session->nfs, session->file, offset, bytes, buffer, finish,
                                      new_command(request, NULL, bytes)) == 0);
}

void laneway_prep_write_zeroes(struct laneway_request *request, uint64_t bytes, uint64_t offset)
{
    static char zeroes[COMMAND_BYTES];
    for (uint64_t done = 0; done < bytes; done += COMMAND_BYTES)
        laneway_prep_write(request, zeroes, MIN(bytes - done, COMMAND_BYTES), offset + done);
}

void laneway_prep_flush(struct laneway_request *request)
{
    struct laneway *session = request->session;
    require(session, nfs_fsync_async(session->nfs, session->file, finish,
                                     new_command(request, NULL, 0)) == 0);
}

void laneway_set_user_data(struct laneway_request *request, uint64_t user_data)
{
    request->completion.user_data = user_data;
}

void laneway_set_lane(struct laneway_request *request, enum laneway_lane lane)
{
    (void)request, (void)lane;
}

void laneway_set_fua(struct laneway_request *request)
{
    request->fua = true;
}

static bool serve_socket(struct laneway *session, int timeout_ms)
{
    struct pollfd ready = {nfs_get_fd(session->nfs), (short)nfs_which_events(session->nfs), 0};
    bool active = poll(&ready, 1, timeout_ms) > 0;
    require(session, !active || nfs_service(session->nfs, ready.revents) == 0);
    return active;
}

int laneway_submit(struct laneway *session)
{
    (void)serve_socket(session, 0);
    return 1;
}

int laneway_reap(struct laneway *session, const struct laneway_completion **completions,
                 unsigned count, int timeout_ms)
{
    (void)count, (void)timeout_ms;
    while (list_empty(&session->done))
        require(session, serve_socket(session, TIMEOUT_MS));
    struct laneway_request *request = LIST_FRONT(&session->done, struct laneway_request, link);
    list_append(&session->free, &request->link);
    completions[0] = &request->completion;
    return 1;
}
