/* An external I/O engine for fio. Each job has a session of its own. */
#include <config-host.h> /* first: it decides the layout of fio's structs */

#include <fio.h>
#include <optgroup.h>

#include "initiator/adapters/transfer.h"

enum { REAP_BATCH = 128 };

struct settings {
    void *padding; /* fio takes an option at offset 0 for one that is not stored */
    char *url, *hostnqn, *lane, *path;
};

struct job {
    struct laneway *session;
    struct laneway_info info;
    unsigned unreaped_count;
    struct io_u *finished[];
};

/* Shared by all jobs, forked ones too, which may each write a part of one block. */
static struct fio_sem *partial_block_lock;

#define TEXT_OPTION(field, text)                                                                \
    {                                                                                           \
        .name = #field, .lname = "laneway " #field, .type = FIO_OPT_STR_STORE,                  \
        .off1 = offsetof(struct settings, field), .help = (text), .category = FIO_OPT_C_ENGINE, \
        .group = FIO_OPT_G_INVALID                                                              \
    }

static struct fio_option options[] = {
    TEXT_OPTION(url, "nvme+tcp://HOST[:4420]/NAME"),
    TEXT_OPTION(hostnqn, "The host NQN to connect as"),
    TEXT_OPTION(lane, "latency or throughput"),
    TEXT_OPTION(path, "auto, tcp, shared, mediated or direct"),
    {0},
};

static int fail(struct thread_data *td, int error, const char *text)
{
    log_err("laneway: %s\n", text);
    td_verror(td, error, "laneway");
    return 1;
}

static int connect_job(struct thread_data *td, struct laneway **session, struct laneway_info *info)
{
    const struct settings *settings = td->eo;
    struct laneway_options wanted = {.size = sizeof(wanted),
                                     .hostnqn = settings->hostnqn,
                                     .path = settings->path,
                                     .queue_depth = td->o.iodepth};
    if (!settings->url)
        return fail(td, EINVAL, "name the volume with url=nvme+tcp://HOST[:4420]/NAME");
    if (settings->lane && !strcasecmp(settings->lane, "latency"))
        wanted.lane = LANEWAY_LANE_LATENCY;
    else if (settings->lane && !strcasecmp(settings->lane, "throughput"))
        wanted.lane = LANEWAY_LANE_THROUGHPUT;
    else if (settings->lane)
        return fail(td, EINVAL, "lane must be latency or throughput");
    int result = laneway_connect(settings->url, &wanted, session);
    if (result < 0)
        return fail(td, -result, laneway_last_error());
    *info = (struct laneway_info){.size = sizeof(*info)};
    return laneway_get_info(*session, info);
}

/* fio may fork after this, so the session that learns the size is not kept. */
static int measure_volume(struct thread_data *td)
{
    struct laneway *session;
    struct laneway_info info;
    if (td->files_index != 1)
        return fail(td, EINVAL, "a job has one volume: use url=, not filename= or nrfiles=");
    if (td->o.io_submit_mode == IO_MODE_OFFLOAD)
        return fail(td, EINVAL, "io_submit_mode=offload is not supported");
    if (!partial_block_lock && !(partial_block_lock = fio_sem_init(FIO_SEM_UNLOCKED)))
        return fail(td, ENOMEM, "no memory for a lock");
    if (connect_job(td, &session, &info))
        return 1;
    laneway_close(session);
    if (info.read_only && (td_write(td) || td_trim(td)))
        return fail(td, EROFS, "the volume is read-only");
    td->files[0]->real_file_size = info.volume_bytes;
    fio_file_set_size_known(td->files[0]);
    /* fio would quietly stop at the end of the volume. */
    uint64_t start = get_start_offset(td, td->files[0]);
    if (start > info.volume_bytes || td->o.size > info.volume_bytes - start)
        return fail(td, ENOSPC, "offset and size reach past the end of the volume");
    return 0;
}

static int start_job(struct thread_data *td)
{
    struct job *job = calloc(1, sizeof(*job) + td->o.iodepth * sizeof(struct io_u *));
    td->io_ops_data = job;
    return job ? connect_job(td, &job->session, &job->info) : fail(td, ENOMEM, "no memory");
}

static void end_job(struct thread_data *td)
{
    struct job *job = td->io_ops_data;
    if (job)
        laneway_close(job->session);
    free(job);
    td->io_ops_data = NULL;
}

static int allocate_buffers(struct thread_data *td, size_t bytes)
{
    struct job *job = td->io_ops_data;
    td->orig_buffer = laneway_alloc(job->session, bytes);
    return !td->orig_buffer;
}

static void free_buffers(struct thread_data *td)
{
    struct job *job = td->io_ops_data;
    laneway_free(job ? job->session : NULL, td->orig_buffer);
}

static int nothing_to_do(struct thread_data *td, struct fio_file *file)
{
    (void)td, (void)file;
    return 0;
}

static struct transfer transfer_of(const struct thread_data *td, const struct io_u *io_u)
{
    if (ddir_sync(io_u->ddir))
        return (struct transfer){TRANSFER_FLUSH};
    enum transfer_kind kind = io_u->ddir == DDIR_READ    ? TRANSFER_READ
                              : io_u->ddir == DDIR_WRITE ? TRANSFER_WRITE
                                                         : TRANSFER_DISCARD;
    return (struct transfer){kind, io_u->xfer_buf, io_u->xfer_buflen, io_u->offset,
                             .fua = kind == TRANSFER_WRITE && td->o.sync_io};
}

static int error_of(int result)
{
    return result == -ERANGE ? ENOSPC : -result;
}

static enum fio_q_status queue(struct thread_data *td, struct io_u *io_u)
{
    struct job *job = td->io_ops_data;
    struct transfer transfer = transfer_of(td, io_u);
    fio_ro_check(td, io_u);
    if (transfer.kind != TRANSFER_FLUSH && transfer_is_aligned(&transfer, job->info.block_bytes)) {
        transfer_prepare(job->session, &transfer, io_u->index);
        job->unreaped_count++;
        return FIO_Q_QUEUED;
    }
    /* A flush covers only finished writes, and a part of a block needs the block to itself. */
    if (job->unreaped_count)
        return FIO_Q_BUSY;
    if (transfer.kind == TRANSFER_FLUSH) {
        io_u->error = error_of(transfer_run_alone(job->session, &transfer));
    } else {
        fio_sem_down(partial_block_lock);
        io_u->error = error_of(transfer_run_unaligned(&transfer, job->info.block_bytes,
                                                      transfer_run_alone, job->session));
        fio_sem_up(partial_block_lock);
    }
    return FIO_Q_COMPLETED;
}

static int commit(struct thread_data *td)
{
    struct job *job = td->io_ops_data;
    io_u_mark_submit(td, laneway_submit(job->session));
    return 0;
}

static int get_events(struct thread_data *td, unsigned least, unsigned most,
                      const struct timespec *timeout)
{
    struct job *job = td->io_ops_data;
    const struct laneway_completion *completions[REAP_BATCH];
    int timeout_ms = timeout ? (int)(timeout->tv_sec * 1000 + timeout->tv_nsec / 1000000) : -1;
    unsigned total = 0;
    do {
        unsigned batch = most - total < REAP_BATCH ? most - total : REAP_BATCH;
        int count = laneway_reap(job->session, completions, batch, least ? timeout_ms : 0);
        if (count <= 0)
            break; /* an ended session has failed each request already */
        for (int i = 0; i < count; i++) {
            struct io_u *io_u = td->io_u_all.io_us[completions[i]->user_data];
            io_u->error = error_of(completions[i]->result);
            job->finished[total++] = io_u;
        }
    } while (total < least);
    job->unreaped_count -= total;
    return (int)total;
}

static struct io_u *event(struct thread_data *td, int index)
{
    struct job *job = td->io_ops_data;
    return job->finished[index];
}

static char *explain_error(struct io_u *io_u)
{
    (void)io_u;
    return strdup(laneway_last_error());
}

struct ioengine_ops ioengine = {
    .name = "laneway",
    .version = FIO_IOOPS_VERSION,
    .flags = FIO_DISKLESSIO | FIO_NOEXTEND | FIO_NODISKUTIL | FIO_NO_OFFLOAD,
    .options = options,
    .option_struct_size = sizeof(struct settings),
    .setup = measure_volume,
    .init = start_job,
    .cleanup = end_job,
    .iomem_alloc = allocate_buffers,
    .iomem_free = free_buffers,
    .open_file = nothing_to_do,
    .invalidate = nothing_to_do,
    .unlink_file = nothing_to_do,
    .queue = queue,
    .commit = commit,
    .getevents = get_events,
    .event = event,
    .errdetails = explain_error,
};
