/*
 * Writes a dataset and reads it back. Nothing here knows of laneway: the environment chooses the
 * driver, and the name may be a URL or an ordinary path.
 *
 *     h5cc -shlib hdf5.c -o hdf5-example
 *     export HDF5_DRIVER=laneway HDF5_PLUGIN_PATH=$PWD/.venv/lib/laneway/hdf5
 *     ./hdf5-example nvme+tcp://127.0.0.1/scratch
 */
#include <hdf5.h>
#include <stdio.h>

enum { COUNT = 1000 };

static int store(const char *name, const int *squares)
{
    hsize_t count = COUNT;
    hid_t file = H5Fcreate(name, H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
    if (file < 0)
        return -1;
    hid_t space = H5Screate_simple(1, &count, NULL);
    hid_t dataset =
        H5Dcreate2(file, "squares", H5T_NATIVE_INT, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    herr_t result = H5Dwrite(dataset, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, H5P_DEFAULT, squares);
    result |= H5Dclose(dataset);
    result |= H5Sclose(space);
    /* Writes are gathered, so this may be the call that reports one that failed. */
    return result | H5Fclose(file);
}

static int load(const char *name, int *squares)
{
    hsize_t count = COUNT;
    hid_t file = H5Fopen(name, H5F_ACC_RDONLY, H5P_DEFAULT);
    if (file < 0)
        return -1;
    hid_t space = H5Screate_simple(1, &count, NULL);
    hid_t dataset = H5Dopen2(file, "squares", H5P_DEFAULT);
    herr_t result = H5Dread(dataset, H5T_NATIVE_INT, space, H5S_ALL, H5P_DEFAULT, squares);
    result |= H5Dclose(dataset);
    result |= H5Sclose(space);
    return result | H5Fclose(file);
}

int main(int argc, char **argv)
{
    int written[COUNT], read[COUNT] = {0};
    for (int i = 0; i < COUNT; i++)
        written[i] = i * i;
    if (argc != 2) {
        (void)fprintf(stderr, "usage: %s URL\n", argv[0]);
        return 2;
    }
    if (store(argv[1], written) < 0 || load(argv[1], read) < 0)
        return 1;
    printf("%d squared is %d\n", COUNT - 1, read[COUNT - 1]);
    return 0;
}
