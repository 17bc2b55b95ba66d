/*
 * laneway-particles write|read NAME DATASETS ELEMENTS PIECE_ELEMENTS: an I/O kernel that knows
 * only HDF5. Each dataset is one property of every particle, as floats. It moves a piece of each
 * dataset in turn, and a read checks every element afterwards.
 *
 * It prints "ready", and later four readings of the monotonic clock in nanoseconds: before and
 * after opening the file, after the flush, and after closing. After each line it waits for one, so
 * that kernels which run together neither prepare nor check on each other's time.
 */
#include <err.h>
#include <hdf5.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "common/util.h"

enum { MAX_DATASETS = 64 };

struct kernel {
    bool writing;
    hsize_t dataset_count, element_count, piece_count;
    float *values;
};

static hid_t checked(hid_t result)
{
    if (result < 0)
        errx(1, "HDF5 failed");
    return result;
}

static hsize_t count_from(const char *text, hsize_t most)
{
    char *end;
    hsize_t count = strtoull(text, &end, 10);
    if (*end || !count || count > most)
        errx(2, "%s is not a count from 1 to %" PRIu64, text, (uint64_t)most);
    return count;
}

/* Exact in a float, and with a period that no buffer's size shares. */
static float value_at(hsize_t index)
{
    return (float)(index % 16777213);
}

static void move_datasets(const struct kernel *kernel, hid_t file)
{
    hid_t datasets[MAX_DATASETS];
    hid_t space = checked(H5Screate_simple(1, &kernel->element_count, NULL));
    for (unsigned i = 0; i < kernel->dataset_count; i++) {
        char name[32];
        (void)snprintf(name, sizeof(name), "property%u", i);
        datasets[i] = checked(kernel->writing ? H5Dcreate2(file, name, H5T_NATIVE_FLOAT, space,
                                                           H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT)
                                              : H5Dopen2(file, name, H5P_DEFAULT));
    }
    for (hsize_t first = 0; first < kernel->element_count; first += kernel->piece_count) {
        hsize_t count = MIN(kernel->piece_count, kernel->element_count - first);
        checked(H5Sselect_hyperslab(space, H5S_SELECT_SET, &first, NULL, &count, NULL));
        for (unsigned i = 0; i < kernel->dataset_count; i++) {
            float *values = kernel->values + i * kernel->element_count;
            checked(
                kernel->writing
                    ? H5Dwrite(datasets[i], H5T_NATIVE_FLOAT, space, space, H5P_DEFAULT, values)
                    : H5Dread(datasets[i], H5T_NATIVE_FLOAT, space, space, H5P_DEFAULT, values));
        }
    }
    for (unsigned i = 0; i < kernel->dataset_count; i++)
        checked(H5Dclose(datasets[i]));
    checked(H5Sclose(space));
    if (kernel->writing)
        checked(H5Fflush(file, H5F_SCOPE_LOCAL));
}

static void say_and_wait(const char *say)
{
    if (puts(say) < 0 || fflush(stdout) != 0)
        err(1, "cannot write");
    for (int each = 0; each != EOF && each != '\n';)
        each = getchar();
}

int main(int argc, char **argv)
{
    if (argc != 6 || (strcmp(argv[1], "write") != 0 && strcmp(argv[1], "read") != 0))
        errx(2, "usage: write|read NAME DATASETS ELEMENTS PIECE_ELEMENTS");
    struct kernel kernel = {!strcmp(argv[1], "write"), count_from(argv[3], MAX_DATASETS),
                            count_from(argv[4], UINT32_MAX), count_from(argv[5], UINT32_MAX)};
    hsize_t total_count = kernel.dataset_count * kernel.element_count;
    kernel.values = calloc(total_count, sizeof(float));
    if (!kernel.values)
        err(1, "no memory for the particles");
    for (hsize_t i = 0; i < total_count; i++)
        kernel.values[i] = kernel.writing ? value_at(i) : -1;
    checked(H5open());
    say_and_wait("ready");

    uint64_t start_ns = monotonic_ns();
    hid_t file =
        checked(kernel.writing ? H5Fcreate(argv[2], H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT)
                               : H5Fopen(argv[2], H5F_ACC_RDONLY, H5P_DEFAULT));
    uint64_t opened_ns = monotonic_ns();
    move_datasets(&kernel, file);
    uint64_t moved_ns = monotonic_ns();
    checked(H5Fclose(file));
    printf("%" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64, start_ns, opened_ns, moved_ns,
           monotonic_ns());
    say_and_wait("");

    for (hsize_t i = 0; !kernel.writing && i < total_count; i++) {
        if (kernel.values[i] != value_at(i))
            errx(1, "element %" PRIu64 " is wrong", (uint64_t)i);
    }
    free(kernel.values);
    return 0;
}
