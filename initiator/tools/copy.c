/* laneway-copy JOB FILE: the program behind `laneway cp`. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "initiator/tools/tool.h"

#define CHUNK_BYTES ((size_t)MIB)
#define HOLE_BYTES ((size_t)4 * KIB)
#define UNKNOWN_SIZE UINT64_MAX
enum { CHUNK_COUNT = 8 };

/* The file is read or written in order, so that it may be a pipe; the volume need not be. */
struct copy {
    struct laneway *session;
    struct laneway_info info;
    const char *path;
    uint8_t *buffers;
    bool busy[CHUNK_COUNT];
};

static uint8_t *chunk_buffer(const struct copy *copy, uint64_t offset)
{
    return copy->buffers + offset % (CHUNK_COUNT * CHUNK_BYTES);
}

static size_t chunk_index(uint64_t offset)
{
    return offset / CHUNK_BYTES % CHUNK_COUNT;
}

static void await_chunk(struct copy *copy, size_t index)
{
    while (copy->busy[index]) {
        const struct laneway_completion *completion;
        if (laneway_reap(copy->session, &completion, 1, -1) != 1 || completion->result < 0)
            die("%s", laneway_last_error());
        copy->busy[completion->user_data] = false;
    }
}

static bool is_blank(const uint8_t *bytes, size_t count)
{
    return !bytes[0] && memcmp(bytes, bytes + 1, count - 1) == 0;
}

static void start_chunk(struct copy *copy, bool writing, uint64_t offset, size_t bytes)
{
    struct laneway_request *request = laneway_get_request(copy->session);
    bytes = roundup(bytes, copy->info.block_bytes);
    /* Another maker's target may lack Write Zeroes. */
    if (writing && copy->info.tenant && is_blank(chunk_buffer(copy, offset), bytes)) {
        laneway_prep_write_zeroes(request, bytes, offset);
        laneway_set_deallocate(request);
    } else if (writing) {
        laneway_prep_write(request, chunk_buffer(copy, offset), bytes, offset);
    } else {
        laneway_prep_read(request, chunk_buffer(copy, offset), bytes, offset);
    }
    laneway_set_user_data(request, chunk_index(offset));
    copy->busy[chunk_index(offset)] = true;
    laneway_submit(copy->session);
}

static void await_all(struct copy *copy)
{
    for (size_t index = 0; index < CHUNK_COUNT; index++)
        await_chunk(copy, index);
}

/* A file that ends inside a block leaves the rest of that block as it was. */
static void complete_last_block(struct copy *copy, uint64_t end)
{
    size_t block_bytes = copy->info.block_bytes, used_bytes = end % block_bytes;
    uint8_t *block = laneway_alloc(copy->session, block_bytes);
    await_all(copy);
    laneway_prep_read(laneway_get_request(copy->session), block, block_bytes, end - used_bytes);
    run_request(copy->session);
    memcpy(chunk_buffer(copy, end), block + used_bytes, block_bytes - used_bytes);
    laneway_free(copy->session, block);
}

static void upload(struct copy *copy, uint64_t limit_bytes, bool force)
{
    struct stat facts;
    FILE *file = fopen(copy->path, "rbe");
    if (!file || fstat(fileno(file), &facts) != 0)
        die("cannot open %s: %s", copy->path, strerror(errno));
    uint64_t file_bytes = UNKNOWN_SIZE;
    if ((S_ISREG(facts.st_mode) || S_ISBLK(facts.st_mode)) && fseeko(file, 0, SEEK_END) == 0) {
        file_bytes = (uint64_t)ftello(file);
        rewind(file);
    }
    if (limit_bytes != UNKNOWN_SIZE && limit_bytes > file_bytes)
        die("--size is more than the %" PRIu64 " bytes of %s", file_bytes, copy->path);
    uint64_t expected_bytes = MIN(limit_bytes, file_bytes);
    if (expected_bytes != UNKNOWN_SIZE && expected_bytes > copy->info.volume_bytes)
        die("%" PRIu64 " bytes of %s do not fit in the volume's %" PRIu64, expected_bytes,
            copy->path, copy->info.volume_bytes);
    if (copy->info.read_only)
        die("%s is read-only", copy->info.subsystem_nqn);
    if (!force)
        refuse_if_formatted(copy->session, &copy->info);

    for (uint64_t offset = 0; offset < limit_bytes && !feof(file); offset += CHUNK_BYTES) {
        await_chunk(copy, chunk_index(offset));
        size_t bytes =
            fread(chunk_buffer(copy, offset), 1, MIN(CHUNK_BYTES, limit_bytes - offset), file);
        if (ferror(file))
            die("cannot read %s: %s", copy->path, strerror(errno));
        if (offset + bytes > copy->info.volume_bytes)
            die("%s is longer than the volume; only its start was copied", copy->path);
        if (bytes % copy->info.block_bytes)
            complete_last_block(copy, offset + bytes);
        if (bytes)
            start_chunk(copy, true, offset, bytes);
    }
    await_all(copy);
    laneway_prep_flush(laneway_get_request(copy->session));
    run_request(copy->session);
    (void)fclose(file);
}

static FILE *open_destination(const char *path, bool force)
{
    struct stat facts;
    /* A block device refuses O_EXCL while it is mounted or served. */
    bool is_device = stat(path, &facts) == 0 && S_ISBLK(facts.st_mode);
    int fd = open(path, O_WRONLY | O_CLOEXEC | (is_device ? O_EXCL : O_CREAT), 0666);
    if (fd < 0 && errno == EBUSY)
        die("%s is in use: it is mounted, or a target is serving it", path);
    if (fd < 0 || fstat(fd, &facts) != 0)
        die("cannot open %s: %s", path, strerror(errno));
    bool regular = S_ISREG(facts.st_mode);
    if (regular || S_ISBLK(facts.st_mode)) {
        if (regular && flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
            die("%s is locked: a target may be serving it", path);
        if (!force && (facts.st_size || !regular)) {
            int reader = open(path, O_RDONLY | O_CLOEXEC);
            refuse_if_file_formatted(reader, path);
            close(reader);
        }
    }
    FILE *file = regular && ftruncate(fd, 0) != 0 ? NULL : fdopen(fd, "wb");
    if (!file)
        die("cannot write %s: %s", path, strerror(errno));
    return file;
}

/* An emptied regular file reads as zeroes wherever nothing is written. */
static bool write_with_holes(FILE *file, const uint8_t *bytes, size_t count)
{
    for (size_t done = 0, run; done < count; done += run) {
        bool blank = is_blank(bytes + done, run = MIN(HOLE_BYTES, count - done));
        while (done + run < count &&
               blank == is_blank(bytes + done + run, MIN(HOLE_BYTES, count - done - run)))
            run += MIN(HOLE_BYTES, count - done - run);
        if (blank ? fseeko(file, (off_t)run, SEEK_CUR) != 0
                  : fwrite(bytes + done, run, 1, file) != 1)
            return false;
    }
    return true;
}

static void download(struct copy *copy, uint64_t total_bytes, bool force)
{
    if (total_bytes == UNKNOWN_SIZE)
        total_bytes = copy->info.volume_bytes;
    if (total_bytes > copy->info.volume_bytes)
        die("--size is more than the volume's %" PRIu64 " bytes", copy->info.volume_bytes);
    FILE *file = open_destination(copy->path, force);
    struct stat facts;
    bool has_holes = fstat(fileno(file), &facts) == 0 && S_ISREG(facts.st_mode);
    uint64_t ahead = 0;
    for (uint64_t offset = 0; offset < total_bytes; offset += CHUNK_BYTES) {
        for (; ahead < MIN(total_bytes, offset + CHUNK_COUNT * CHUNK_BYTES); ahead += CHUNK_BYTES)
            start_chunk(copy, false, ahead, MIN(CHUNK_BYTES, total_bytes - ahead));
        await_chunk(copy, chunk_index(offset));
        size_t bytes = MIN(CHUNK_BYTES, total_bytes - offset);
        if (has_holes ? !write_with_holes(file, chunk_buffer(copy, offset), bytes)
                      : fwrite(chunk_buffer(copy, offset), bytes, 1, file) != 1)
            die("cannot write %s: %s", copy->path, strerror(errno));
    }
    if (fflush(file) != 0 || (has_holes && ftruncate(fileno(file), (off_t)total_bytes) != 0) ||
        (fsync(fileno(file)) != 0 && errno != EINVAL) || fclose(file) != 0)
        die("cannot write %s: %s", copy->path, strerror(errno));
}

int main(int argc, char **argv)
{
    json_t *job = argc == 3 ? json_loads(argv[1], 0, NULL) : NULL, *connection;
    if (!job)
        die("this program is run by `laneway cp`");
    json_int_t size = -1;
    int to_volume, force;
    unpack(job, "{so sb sb s?I}", "connection", &connection, "to_volume", &to_volume, "force",
           &force, "size", &size);

    struct copy copy = {.path = argv[2]};
    copy.session = open_session(connection, CHUNK_COUNT, 0, &copy.info);
    copy.buffers = laneway_alloc(copy.session, CHUNK_COUNT * CHUNK_BYTES);
    if (!copy.buffers)
        die("%s", laneway_last_error());
    (to_volume ? upload : download)(&copy, (uint64_t)size, force);
    laneway_free(copy.session, copy.buffers);
    laneway_close(copy.session);
    json_decref(job);
    return 0;
}
