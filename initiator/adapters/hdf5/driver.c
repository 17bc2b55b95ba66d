/* The HDF5 file driver "laneway". A name that is not a URL goes to HDF5's default driver. */
#include "initiator/adapters/hdf5/library.h"

#include <H5PLextern.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "initiator/adapters/hdf5/file.h"

enum { DRIVER_VALUE = 0x4c57 /* "LW" */, MAX_SETTINGS_BYTES = 256 };

struct handle {
    H5FD_t base;
    struct library library;
    H5FD_t *plain;
    haddr_t allocated_bytes;
    struct file file;
};

static struct handle *handle_of(const H5FD_t *base)
{
    return (struct handle *)base;
}

/* Returns from a callback with the default driver's answer, if the file is that driver's. */
#define PASS_ON(base, callback, ...)                           \
    do {                                                       \
        H5FD_t *plain = handle_of(base)->plain;                \
        if (plain)                                             \
            return plain->cls->callback(plain, ##__VA_ARGS__); \
    } while (0)

static herr_t outcome(struct handle *handle, bool succeeded)
{
    if (!succeeded)
        library_report(handle->library, &handle->file.volume.why);
    return succeeded ? 0 : -1;
}

static bool is_url(const char *name)
{
    const char *slash = strchr(name, '/');
    return slash && slash > name && slash[-1] == ':' && slash[1] == '/';
}

static bool open_volume(struct handle *handle, const char *url, int flags, hid_t access)
{
    char settings[MAX_SETTINGS_BYTES];
    struct failure why = {-EINVAL, "the driver's settings are too long"};
    if (library_get_settings(handle->library, access, settings, sizeof(settings))) {
        if (file_open(&handle->file, url, flags, settings))
            return true;
        why = handle->file.volume.why;
        (void)file_close(&handle->file);
    }
    library_report(handle->library, &why);
    return false;
}

static H5FD_t *open_file(const char *name, unsigned flags, hid_t access, haddr_t max_address)
{
    struct handle *handle = calloc(1, sizeof(*handle));
    if (!handle)
        return NULL;
    handle->library = library_at(__builtin_return_address(0));
    int open_flags = (flags & H5F_ACC_RDWR ? O_RDWR : 0) | (flags & H5F_ACC_CREAT ? O_CREAT : 0) |
                     (flags & H5F_ACC_TRUNC ? O_TRUNC : 0) | (flags & H5F_ACC_EXCL ? O_EXCL : 0);
    if (!is_url(name))
        handle->plain = library_open_plain(handle->library, name, flags, access, max_address);
    if (handle->plain || (is_url(name) && open_volume(handle, name, open_flags, access)))
        return &handle->base;
    free(handle);
    return NULL;
}

static herr_t close_file(H5FD_t *base)
{
    struct handle *handle = handle_of(base);
    herr_t result = handle->plain ? library_close_plain(handle->library, handle->plain)
                                  : outcome(handle, file_close(&handle->file));
    free(handle);
    return result;
}

static herr_t delete_file(const char *name, hid_t access)
{
    struct handle handle = {.library = library_at(__builtin_return_address(0))};
    if (!is_url(name))
        return outcome(&handle, unlink(name) == 0 || FAIL(&handle.file.volume.why, -errno,
                                                          "cannot delete the file"));
    if (!open_volume(&handle, name, O_RDWR | O_TRUNC, access))
        return -1;
    return outcome(&handle, file_close(&handle.file));
}

/* A copy of a volume has its id, so the name must match too. A forked child starts afresh. */
static int compare(const H5FD_t *first, const H5FD_t *second)
{
    const struct handle *one = handle_of(first), *other = handle_of(second);
    if (!one->plain != !other->plain)
        return one->plain ? -1 : 1;
    PASS_ON(first, cmp, other->plain);
    if (one->file.fork_count != other->file.fork_count)
        return one->file.fork_count < other->file.fork_count ? -1 : 1;
    const struct volume *left = &one->file.volume, *right = &other->file.volume;
    if (left->info.nsid != right->info.nsid)
        return left->info.nsid < right->info.nsid ? -1 : 1;
    int order = strcmp(left->info.subsystem_nqn, right->info.subsystem_nqn);
    return order ? order
                 : memcmp(left->header.volume_id, right->header.volume_id,
                          sizeof(left->header.volume_id));
}

static herr_t query(const H5FD_t *base, unsigned long *features)
{
    if (base)
        PASS_ON(base, query, features);
    /* No accumulator: the cache does its work, and needs to know metadata when it sees it. */
    *features = H5FD_FEAT_AGGREGATE_METADATA | H5FD_FEAT_AGGREGATE_SMALLDATA |
                H5FD_FEAT_DATA_SIEVE | H5FD_FEAT_DEFAULT_VFD_COMPATIBLE;
    return 0;
}

static haddr_t get_allocated(const H5FD_t *base, H5FD_mem_t type)
{
    PASS_ON(base, get_eoa, type);
    return handle_of(base)->allocated_bytes;
}

/* Space is refused before anything refers to it, so a full volume leaves a sound file. */
static herr_t set_allocated(H5FD_t *base, H5FD_mem_t type, haddr_t bytes)
{
    PASS_ON(base, set_eoa, type, bytes);
    struct handle *handle = handle_of(base);
    bool fits = file_check_fits(&handle->file, bytes, 0);
    if (fits)
        handle->allocated_bytes = bytes;
    return outcome(handle, fits);
}

static haddr_t get_length(const H5FD_t *base, H5FD_mem_t type)
{
    PASS_ON(base, get_eof, type);
    return handle_of(base)->file.cache.file_bytes;
}

static herr_t get_descriptor(H5FD_t *base, hid_t access, void **descriptor)
{
    PASS_ON(base, get_handle, access, descriptor);
    struct handle *handle = handle_of(base);
    return outcome(handle, FAIL(&handle->file.volume.why, -ENOTSUP, "a volume has no descriptor"));
}

static herr_t read_file(H5FD_t *base, H5FD_mem_t type, hid_t transfer, haddr_t offset, size_t bytes,
                        void *buffer)
{
    PASS_ON(base, read, type, transfer, offset, bytes, buffer);
    struct handle *handle = handle_of(base);
    return outcome(handle, file_read(&handle->file, buffer, bytes, offset, type != H5FD_MEM_DRAW));
}

static herr_t write_file(H5FD_t *base, H5FD_mem_t type, hid_t transfer, haddr_t offset,
                         size_t bytes, const void *buffer)
{
    PASS_ON(base, write, type, transfer, offset, bytes, buffer);
    struct handle *handle = handle_of(base);
    struct file *file = &handle->file;
    bool metadata = type != H5FD_MEM_DRAW;
    /* HDF5 refuses a file that is shorter than its superblock says, so the length goes first. */
    bool outgrown = metadata && offset == base->base_addr &&
                    handle->allocated_bytes > file->volume.header.file_bytes;
    if (outgrown && !(file_resize(file, MAX(handle->allocated_bytes, file->cache.file_bytes)) &&
                      file_flush(file)))
        return outcome(handle, false);
    return outcome(handle, file_write(file, buffer, bytes, offset, metadata));
}

static herr_t flush_file(H5FD_t *base, hid_t transfer, bool closing)
{
    (void)transfer, (void)closing;
    struct handle *handle = handle_of(base);
    return outcome(handle, handle->plain || file_flush(&handle->file));
}

static herr_t truncate_file(H5FD_t *base, hid_t transfer, bool closing)
{
    PASS_ON(base, truncate, transfer, closing);
    struct handle *handle = handle_of(base);
    return outcome(handle, file_resize(&handle->file, handle->allocated_bytes));
}

static herr_t lock_file(H5FD_t *base, bool writing)
{
    PASS_ON(base, lock, writing);
    return outcome(handle_of(base), file_lock(&handle_of(base)->file, writing));
}

/* A volume's writer keeps its lock until it closes. */
static herr_t unlock_file(H5FD_t *base)
{
    PASS_ON(base, unlock);
    return 0;
}

static const H5FD_class_t driver = {
    .version = H5FD_CLASS_VERSION,
    .value = DRIVER_VALUE,
    .name = "laneway",
    .maxaddr = INT64_MAX,
    .fc_degree = H5F_CLOSE_WEAK,
    .open = open_file,
    .close = close_file,
    .del = delete_file,
    .cmp = compare,
    .query = query,
    .get_eoa = get_allocated,
    .set_eoa = set_allocated,
    .get_eof = get_length,
    .get_handle = get_descriptor,
    .read = read_file,
    .write = write_file,
    .flush = flush_file,
    .truncate = truncate_file,
    .lock = lock_file,
    .unlock = unlock_file,
    .fl_map = H5FD_FLMAP_DICHOTOMY,
};

H5PL_type_t H5PLget_plugin_type(void)
{
    return H5PL_TYPE_VFD;
}

const void *H5PLget_plugin_info(void)
{
    return &driver;
}
