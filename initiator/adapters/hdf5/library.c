#include "initiator/adapters/hdf5/library.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define FIND(library, symbol) ((__typeof__(&(symbol)))dlsym((library).handle, #symbol))

struct library library_at(void *address)
{
    Dl_info place;
    void *handle =
        dladdr(address, &place) ? dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (handle)
        dlclose(handle); /* it outlives the calls that it makes */
    return (struct library){handle ? handle : RTLD_DEFAULT};
}

void library_report(struct library library, const struct failure *why)
{
    __auto_type push = FIND(library, H5Epush2);
    const hid_t *class = FIND(library, H5E_ERR_CLS_g), *major = FIND(library, H5E_VFL_g),
                *minor = FIND(library, H5E_SYSERRSTR_g);
    if (push && class && major && minor)
        (void)push(H5E_DEFAULT, __FILE__, "laneway", __LINE__, *class, *major, *minor,
                   "%s, errno = %d, error message = '%s'", why->text, -why->code,
                   strerror(-why->code));
    else
        (void)fprintf(stderr, "laneway: %s\n", why->text);
    errno = -why->code;
}

bool library_get_settings(struct library library, hid_t access, char *text, size_t capacity)
{
    __auto_type get = FIND(library, H5Pget_driver_config_str);
    memset(text, 0, capacity);
    return !get || get(access, text, capacity) < (ssize_t)capacity;
}

H5FD_t *library_open_plain(struct library library, const char *name, unsigned flags, hid_t access,
                           haddr_t max_address)
{
    if (!FIND(library, H5FDopen)) {
        library_report(library, &(struct failure){-ENOTSUP, "a program that has HDF5 linked in "
                                                            "statically can open only volumes"});
        return NULL;
    }
    hid_t plain_access = FIND(library, H5Pcopy)(access);
    if (plain_access < 0)
        return NULL;
    H5FD_t *file = FIND(library, H5Pset_fapl_sec2)(plain_access) < 0
                       ? NULL
                       : FIND(library, H5FDopen)(name, flags, plain_access, max_address);
    /* Each call into HDF5 clears its errors. */
    hid_t errors = FIND(library, H5Eget_current_stack)();
    (void)FIND(library, H5Pclose)(plain_access);
    (void)FIND(library, H5Eset_current_stack)(errors);
    return file;
}

herr_t library_close_plain(struct library library, H5FD_t *file)
{
    return FIND(library, H5FDclose)(file);
}
