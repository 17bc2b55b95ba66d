#include "ports/tcp/smoltcp.h"

#include <dlfcn.h>
#include <errno.h>

struct smoltcp smoltcp;

bool smoltcp_load(struct failure *why)
{
    void *library = dlopen("$ORIGIN/liblaneway_smoltcp.so", RTLD_NOW);
    const struct smoltcp *loaded = library ? dlsym(library, "laneway_smoltcp") : NULL;
    if (!loaded || loaded->abi_version != SMOLTCP_ABI_VERSION)
        return FAIL(why, -ENOENT, "TCP on a port needs a stack that is %s; run `make tcp-stack`",
                    loaded ? "out of date" : "not built");
    smoltcp = *loaded;
    return true;
}
