/* laneway-hdf5 ACTION URL [--force]: the program behind `laneway hdf5`. It needs no HDF5. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "initiator/adapters/hdf5/file.h"
#include "initiator/tools/tool.h"

enum { CHUNK_BYTES = 8 * MIB };

static struct file file;

static void require(bool succeeded)
{
    if (!succeeded)
        die("%s", file.volume.why.text);
}

static void export_to_output(const char *url)
{
    require(file_open(&file, url, O_RDONLY, NULL) && file_lock(&file, false));
    uint8_t *chunk = allocate(CHUNK_BYTES, 1);
    struct claim before, after;
    memcpy(&before, file.volume.front + LATEST_CLAIM_OFFSET, sizeof(before));
    for (uint64_t offset = 0; offset < file.cache.file_bytes; offset += CHUNK_BYTES) {
        size_t bytes = MIN(CHUNK_BYTES, file.cache.file_bytes - offset);
        require(file_read(&file, chunk, bytes, offset, false));
        if (fwrite(chunk, bytes, 1, stdout) != 1 || fflush(stdout) != 0)
            die("cannot write the copy: %s", strerror(errno));
    }
    free(chunk);
    require(cache_settle(&file.cache) && volume_read_front(&file.volume));
    memcpy(&after, file.volume.front + LATEST_CLAIM_OFFSET, sizeof(after));
    if (memcmp(&before, &after, sizeof(before)) != 0)
        die("a writer opened the file while it was being copied");
    require(file_close(&file));
}

static void erase(struct volume *volume, bool force)
{
    if (!force) {
        require(volume_load(volume));
        if (volume->header.file_bytes)
            die("the volume holds an HDF5 file; add --force to destroy it");
        require(volume_begin_writing(volume));
    } else {
        require(volume_read_front(volume) && lock_check_free(volume));
    }
    require(volume_erase(volume));
}

int main(int argc, char **argv)
{
    if (argc < 3)
        die("this program is run by `laneway hdf5`");
    if (!strcmp(argv[1], "export")) {
        export_to_output(argv[2]);
        return 0;
    }
    struct volume *volume = &file.volume;
    require(volume_connect(volume, argv[2], 0));
    if (volume->info.read_only)
        die("the volume is read-only");
    if (!strcmp(argv[1], "unlock"))
        require(volume_read_front(volume) && lock_break(volume));
    else if (!strcmp(argv[1], "erase"))
        erase(volume, argc > 3 && !strcmp(argv[3], "--force"));
    else
        die("unknown action \"%s\"", argv[1]);
    volume_close(volume);
    return 0;
}
