#include "tests/fuzz/region.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/fuzz/stage.h"

void client_region_open(struct client_region *region)
{
    int ends[2], memory = memfd_create("region", MFD_ALLOW_SEALING);
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0 || ftruncate(memory, REGION_BYTES) != 0 ||
        fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK) != 0)
        finding("no region can be made: descriptors may have leaked");
    *region = (struct client_region){
        mmap(NULL, REGION_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0),
        {[GRANT_REGION] = memory, [GRANT_DOORBELL] = eventfd(0, 0), [GRANT_SOCKET] = ends[0]},
        ends[1]};
}

void client_region_grant(struct client_region *region, struct tenant *tenant, unsigned paths,
                         bool for_vm)
{
    client_region_open(region);
    struct grant_terms terms = {world.subsystem, tenant, subsystem_namespace(world.subsystem, 1),
                                paths, for_vm};
    struct failure why;
    if (!grant_create(terms, "fuzzer", region->granted, REGION_BYTES, &why))
        finding(why.text);
}

void client_region_close(struct client_region *region)
{
    if (!region->header)
        return;
    munmap(region->header, REGION_BYTES);
    region->header = NULL;
    for (unsigned i = 0; i < GRANT_DESCRIPTORS; i++)
        close(region->granted[i]);
    close(region->socket_fd);
}
