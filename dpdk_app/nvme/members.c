#include "dpdk_app/nvme/members.h"

#include <stdlib.h>
#include <string.h>

struct members tenant_members[MAX_TENANTS + 1];

void members_find(const char *host_nqn, struct listings *listings)
{
    listings->nqn = host_nqn;
    listings->count = 0;
    for (unsigned number = 1; number <= MAX_TENANTS; number++) {
        const struct members *members = &tenant_members[number];
        for (unsigned i = 0; i < members->host_count; i++) {
            if (strcmp(members->hosts[i].nqn, host_nqn) == 0) {
                listings->items[listings->count++] = &members->hosts[i];
                break;
            }
        }
    }
}

bool members_have_user(const struct tenant *tenant, uid_t uid)
{
    const struct members *members = &tenant_members[tenant->number];
    for (unsigned i = 0; i < members->uid_count; i++) {
        if (members->uids[i] == uid)
            return true;
    }
    return false;
}

bool members_host_may_be_at(const struct listed_host *host, const struct in6_addr *address)
{
    for (unsigned i = 0; i < host->subnet_count; i++) {
        const uint8_t *ours = host->subnets[i].address.s6_addr, *theirs = address->s6_addr;
        unsigned whole = host->subnets[i].prefix_bits / 8, rest = host->subnets[i].prefix_bits % 8;
        if (memcmp(ours, theirs, whole) == 0 &&
            (!rest || !((ours[whole] ^ theirs[whole]) >> (8 - rest))))
            return true;
    }
    return false;
}

void members_clear(struct members *members)
{
    for (unsigned i = 0; i < members->host_count; i++)
        free(members->hosts[i].subnets);
    free(members->hosts);
    free(members->uids);
    *members = (struct members){0};
}
