/*
 * liblaneway: asynchronous block I/O to an NVMe/TCP namespace, on laneway or any other target.
 *
 * Take a request, fill it in, submit, reap. Failures are negative errno values, and
 * laneway_last_error says more. I/O advances inside submit and reap. Use each session from one
 * thread at a time. If it loses its target, it connects again and resubmits what was unfinished.
 *
 * Structs only ever grow at the end. Those that you allocate begin with their own size.
 */
#ifndef LANEWAY_H
#define LANEWAY_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct laneway;
struct laneway_request;

enum laneway_lane {
    LANEWAY_LANE_DEFAULT, /* the session's; failing that, the tenant's */
    LANEWAY_LANE_LATENCY,
    LANEWAY_LANE_THROUGHPUT,
};

enum laneway_flag {
    LANEWAY_STOCK = 1 << 0, /* behave as any other host: no extension, one I/O queue */
    LANEWAY_HEADER_DIGEST = 1 << 1,
    LANEWAY_DATA_DIGEST = 1 << 2,
    LANEWAY_NO_RECONNECT = 1 << 3, /* a lost connection ends the session, which has no threads */
};

/* What a benchmark can go without, to see what it is worth. */
enum laneway_mechanism {
    LANEWAY_ZERO_COPY = 1 << 0,       /* without: every buffer is staged */
    LANEWAY_POLLING = 1 << 1,         /* without: reap sleeps at once */
    LANEWAY_LOCK_FREE_SLOTS = 1 << 2, /* without: on "shared", both ends copy under one lock */
    LANEWAY_UNASKED_WRITES = 1 << 3,  /* without: on "shared", a write waits for an R2T */
};

/* Zero is every field's default. A field that is set overrides the URL. */
struct laneway_options {
    size_t size; /* sizeof(struct laneway_options) */
    const char *hostnqn;
    const char *path;     /* "auto", "tcp", "shared", "mediated" or "direct" */
    uint32_t lane;        /* enum laneway_lane */
    uint32_t flags;       /* enum laneway_flag */
    uint32_t queue_depth; /* requests taken and not yet reaped: 128, at most 65536 */
    uint32_t window_size; /* 1 to 32 commands for each completion; adapts by default */
    uint32_t
        slice_bytes;     /* throughput-lane bytes that one call moves each way; adapts by default */
    uint32_t timeout_ms; /* a wait for the target, there or not, that ends the session: 30000 */
    uint64_t buffer_bytes; /* what laneway_alloc can give from shared memory: 48 MiB */
    uint64_t without;      /* enum laneway_mechanism */
    /* Files in nvme-cli's formats. They are read at each connect, and used on TCP alone. */
    const char *dhchap_key_file;      /* to prove who this host is */
    const char *dhchap_ctrl_key_file; /* the target must prove that it has this one */
    const char *psk_file;             /* to use TLS */
    /*
     * 16 bytes, which are random by default. Connecting over TCP ends any session of this tenant
     * and volume that has the same, so a program's successor can fence its unfinished writes.
     */
    const uint8_t *session_id;
};

struct laneway_info {
    size_t size; /* sizeof(struct laneway_info) */
    uint64_t volume_bytes;
    uint32_t block_bytes;
    uint32_t nsid;
    uint32_t read_only;
    uint32_t tenant;  /* the tenant's mark, from 1 to 255, or 0 when the extension is off */
    const char *path; /* the one in use. The strings last as long as the session */
    const char *subsystem_nqn;
    const char *fallback_reason; /* why "auto" became "tcp", or "" */
    uint64_t reconnects;
    uint8_t uuid[16]; /* the volume's, or zeroes if it has none */
};

/* Sums over the session's completed commands, as the target saw them. */
struct laneway_times {
    size_t size; /* sizeof(struct laneway_times) */
    uint64_t commands;
    uint64_t queue_ns;  /* waiting for a turn, a cap, a buffer, their data or room on the device */
    uint64_t device_ns; /* 0 for a volume in memory */
};

struct laneway_completion {
    uint64_t user_data;
    int32_t result;       /* 0, or a negative errno */
    uint32_t nvme_status; /* status code type << 8 | status code, if the target refused it */
};

/*
 * Connects to nvme+tcp://HOST[:4420]/NAME[?nsid=&hostnqn=&lane=&path=&timeout=&reconnect=]. The
 * three key files may be parameters too, by their names above, and also=HOST[:PORT],... names other
 * targets that serve the volume. `options` may be NULL.
 */
int laneway_connect(const char *url, const struct laneway_options *options,
                    struct laneway **session);

/* Abandons requests that are unfinished; their buffers are not touched afterwards. */
void laneway_close(struct laneway *session);

/* The cause of this thread's latest failed call or request. */
const char *laneway_last_error(void);

int laneway_get_info(const struct laneway *session, struct laneway_info *info);
/*
 * May wait for the target. -EOPNOTSUPP if that is not laneway, or the extension is off, and -EAGAIN
 * while reconnecting. The sums start again at each reconnect.
 */
int laneway_get_times(struct laneway *session, struct laneway_times *times);

/*
 * Buffers that suit the session's path: on a local one, the target copies to and from them
 * directly. Any memory works, at the cost of one more copy. Free these before closing.
 */
void *laneway_alloc(struct laneway *session, size_t bytes);
void laneway_free(struct laneway *session, void *buffer);

/* NULL when `queue_depth` requests are out: reap some. The request is yours until submit. */
struct laneway_request *laneway_get_request(struct laneway *session);

/*
 * Offsets and lengths are bytes, in whole blocks. Any length works: a long request is split. Leave
 * a buffer alone until its request is reaped. Requests may run and finish in any order.
 */
void laneway_prep_read(struct laneway_request *request, void *buffer, size_t bytes,
                       uint64_t offset);
void laneway_prep_write(struct laneway_request *request, const void *buffer, size_t bytes,
                        uint64_t offset);
/*
 * Writes one block, in one step with a check that it holds `expected`. The result is -EILSEQ if it
 * does not, and -EOPNOTSUPP if the target cannot. One that had to be sent again may find its own
 * data.
 */
void laneway_prep_compare_and_write(struct laneway_request *request, const void *expected,
                                    const void *buffer, size_t bytes, uint64_t offset);
void laneway_prep_write_zeroes(struct laneway_request *request, uint64_t bytes, uint64_t offset);
void laneway_prep_discard(struct laneway_request *request, uint64_t bytes, uint64_t offset);
/* Makes durable every write that was reaped before this is submitted. */
void laneway_prep_flush(struct laneway_request *request);

void laneway_set_user_data(struct laneway_request *request, uint64_t user_data);
void laneway_set_lane(struct laneway_request *request, enum laneway_lane lane);
/* The write is durable when it completes. */
void laneway_set_fua(struct laneway_request *request);
/* For Write Zeroes: a thin volume may give the space back. */
void laneway_set_deallocate(struct laneway_request *request);

/* Starts the requests taken since the last call, and returns how many. Each completes once. */
int laneway_submit(struct laneway *session);

/*
 * Points up to `count` entries at completions, which stay valid until the next reap, and returns
 * how many. Waits up to `timeout_ms` for the first: 0 polls, and -1 has no limit. Returns 0 at
 * once if nothing is submitted. After a session has ended, and its requests have been reaped with
 * the error, it returns that error.
 */
int laneway_reap(struct laneway *session, const struct laneway_completion **completions,
                 unsigned count, int timeout_ms);

/* A descriptor that polls readable whenever reap has something to do. Do not read or close it. */
int laneway_fd(struct laneway *session);

#ifdef __cplusplus
}
#endif

#endif
