#include "initiator/tools/tool.h"

#include <blkid/blkid.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/hdf5_format.h"

/* Every signature that libblkid knows lies this near to one end of a disk. */
#define SIGNATURE_SPAN_BYTES ((uint64_t)5 * MIB)

void die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)fputs("laneway: ", stderr);
    (void)vfprintf(stderr, format, arguments);
    (void)fputc('\n', stderr);
    va_end(arguments);
    _exit(1);
}

void *allocate(size_t count, size_t item_bytes)
{
    void *memory = calloc(count, item_bytes);
    if (!memory)
        die("out of memory");
    return memory;
}

void unpack(json_t *object, const char *format, ...)
{
    json_error_t error;
    va_list arguments;
    va_start(arguments, format);
    if (json_vunpack_ex(object, &error, JSON_STRICT, format, arguments) != 0)
        die("the job is not valid: %s", error.text);
    va_end(arguments);
}

void print_json(json_t *object)
{
    if (json_dumpf(object, stdout, JSON_REAL_PRECISION(9)) != 0 || puts("") < 0 || fflush(stdout))
        die("cannot write the report");
    json_decref(object);
}

enum laneway_lane lane_named(const char *name)
{
    if (!name)
        return LANEWAY_LANE_DEFAULT;
    if (strcmp(name, "latency") != 0 && strcmp(name, "throughput") != 0)
        die("unknown lane \"%s\"; use latency or throughput", name);
    return name[0] == 'l' ? LANEWAY_LANE_LATENCY : LANEWAY_LANE_THROUGHPUT;
}

struct laneway *open_session(json_t *connection, unsigned queue_depth, unsigned slice_bytes,
                             struct laneway_info *info)
{
    return open_session_with(
        connection,
        (struct laneway_options){.queue_depth = queue_depth, .slice_bytes = slice_bytes}, info);
}

struct laneway *open_session_with(json_t *connection, struct laneway_options options,
                                  struct laneway_info *info)
{
    options.size = sizeof(options);
    const char *url, *lane = NULL;
    int stock = false, digests = false;
    json_int_t without = 0;
    unpack(connection, "{ss s?s s?s s?s s?b s?b s?i s?I s?s s?s s?s}", "url", &url, "hostnqn",
           &options.hostnqn, "lane", &lane, "path", &options.path, "stock", &stock, "digests",
           &digests, "window_size", &options.window_size, "without", &without, "dhchap_key_file",
           &options.dhchap_key_file, "dhchap_ctrl_key_file", &options.dhchap_ctrl_key_file,
           "psk_file", &options.psk_file);
    options.without = (uint64_t)without;
    options.lane = lane_named(lane);
    options.flags =
        (stock ? LANEWAY_STOCK : 0) | (digests ? LANEWAY_HEADER_DIGEST | LANEWAY_DATA_DIGEST : 0);
    struct laneway *session;
    *info = (struct laneway_info){.size = sizeof(*info)};
    if (laneway_connect(url, &options, &session) < 0 || laneway_get_info(session, info) < 0)
        die("%s", laneway_last_error());
    return session;
}

void run_request(struct laneway *session)
{
    const struct laneway_completion *completion;
    laneway_submit(session);
    if (laneway_reap(session, &completion, 1, -1) != 1 || completion->result < 0)
        die("%s", laneway_last_error());
}

static void refuse_signatures(int fd, const char *name, unsigned block_bytes)
{
    struct header header;
    if (pread(fd, &header, sizeof(header), HEADER_OFFSET) == sizeof(header) &&
        memcmp(header.magic, HEADER_MAGIC, sizeof(header.magic)) == 0 && header.file_bytes)
        die("%s holds an HDF5 file; add --force to write over it", name);
    blkid_probe probe = blkid_new_probe();
    if (!probe || blkid_probe_set_device(probe, fd, 0, 0) != 0)
        die("cannot look for a filesystem on %s; add --force to write regardless", name);
    if (block_bytes)
        blkid_probe_set_sectorsize(probe, block_bytes);
    blkid_probe_enable_partitions(probe, 1);
    const char *kind;
    if (blkid_do_fullprobe(probe) == 0) {
        if (blkid_probe_lookup_value(probe, "TYPE", &kind, NULL) == 0)
            die("%s holds %s; add --force to write over it", name, kind);
        if (blkid_probe_lookup_value(probe, "PTTYPE", &kind, NULL) == 0)
            die("%s holds a %s partition table; add --force to write over it", name, kind);
    }
    blkid_free_probe(probe);
}

void refuse_if_file_formatted(int fd, const char *name)
{
    refuse_signatures(fd, name, 0);
}

/* libblkid reads a descriptor, so it gets a sparse file that has the volume's two ends. */
void refuse_if_formatted(struct laneway *session, const struct laneway_info *info)
{
    size_t bytes = MIN(SIGNATURE_SPAN_BYTES, info->volume_bytes);
    uint64_t offsets[] = {0, info->volume_bytes - bytes};
    void *buffer = allocate(bytes, 1);
    int fd = memfd_create("volume", MFD_CLOEXEC);
    for (size_t i = 0; i < ARRAY_LENGTH(offsets); i++) {
        laneway_prep_read(laneway_get_request(session), buffer, bytes, offsets[i]);
        run_request(session);
        if (pwrite(fd, buffer, bytes, (off_t)offsets[i]) != (ssize_t)bytes)
            die("cannot look for a filesystem: %s; add --force to write regardless",
                strerror(errno));
    }
    refuse_signatures(fd, info->subsystem_nqn, info->block_bytes);
    close(fd);
    free(buffer);
}
