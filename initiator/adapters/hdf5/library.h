/*
 * The HDF5 library that called the driver. The plug-in links to none: a program may bring its
 * own, under any name and hidden from other libraries, as h5py does.
 */
#pragma once

/* Keeps the headers' constants from calling into the library. */
#define H5private_H

#include <hdf5.h>

#include <H5FDdevelop.h>
#include <stdbool.h>

#include "common/failure.h"

struct library {
    void *handle;
};

/* `address` is in its code. */
struct library library_at(void *address);

/* Puts a failure on HDF5's error stack, in the words in which programs look for an errno. */
void library_report(struct library library, const struct failure *why);

/* The driver's configuration string, or "". False if it does not fit. */
bool library_get_settings(struct library library, hid_t access, char *text, size_t capacity);

/* Files that are not volumes go to HDF5's default driver. */
H5FD_t *library_open_plain(struct library library, const char *name, unsigned flags, hid_t access,
                           haddr_t max_address);
herr_t library_close_plain(struct library library, H5FD_t *file);
