#include "dpdk_app/nvme/members.h"

#include <stdlib.h>
#include <string.h>

struct members tenant_members[MAX_TENANTS + 1];

static struct name_index by_nqn; /* of the lowest tenant's listing, which leads to the others */

static struct listed_host *first_listing(const char *host_nqn)
{
    return NAME_INDEX_FIND(&by_nqn, host_nqn, struct listed_host, indexed);
}

void members_find(const char *host_nqn, struct listings *listings)
{
    *listings = (struct listings){host_nqn, first_listing(host_nqn)};
}

/* Without memory the host is not found, and so is refused. */
static void replace_first(struct listed_host *old, struct listed_host *host)
{
    if (old)
        name_index_remove(&by_nqn, &old->indexed);
    if (host)
        (void)name_index_add(&by_nqn, &host->indexed, host->nqn);
}

static void list_host(struct listed_host *host)
{
    struct listed_host *first = first_listing(host->nqn), *head = first, **place = &head;
    while (*place && (*place)->tenant->number < host->tenant->number)
        place = &(*place)->next;
    if (*place && (*place)->tenant == host->tenant)
        return;
    host->next = *place;
    *place = host;
    if (head != first)
        replace_first(first, head);
}

static void unlist_host(struct listed_host *host)
{
    struct listed_host *before = first_listing(host->nqn);
    if (before == host)
        replace_first(host, host->next);
    for (; before; before = before->next) {
        if (before->next == host)
            before->next = host->next;
    }
}

void members_set(const struct tenant *tenant, struct members members)
{
    members_clear(&tenant_members[tenant->number]);
    tenant_members[tenant->number] = members;
    for (unsigned i = 0; i < members.host_count; i++)
        list_host(&members.hosts[i]);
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
    for (unsigned i = 0; i < members->host_count; i++) {
        unlist_host(&members->hosts[i]);
        free(members->hosts[i].subnets);
    }
    free(members->hosts);
    free(members->uids);
    *members = (struct members){0};
}
