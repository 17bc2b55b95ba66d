#include "dpdk_app/transport/tcp/socket_owner.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

static void name_end(const union socket_address *address, __be32 host[4], __be16 *number)
{
    bool v4 = address->any.sa_family == AF_INET;
    memcpy(host, v4 ? (const void *)&address->v4.sin_addr : &address->v6.sin6_addr, v4 ? 4 : 16);
    *number = v4 ? address->v4.sin_port : address->v6.sin6_port;
}

uid_t socket_owner(const union socket_address *local, const union socket_address *peer)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } question = {{sizeof(question), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST},
                  {peer->any.sa_family, IPPROTO_TCP,
                   .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}};
    struct inet_diag_sockid *id = &question.body.id;
    name_end(peer, id->idiag_src, &id->idiag_sport);
    name_end(local, id->idiag_dst, &id->idiag_dport);
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } answer;
    static int fd = -1; /* kept, so that running out of descriptors locks nobody out */
    if (fd < 0)
        fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (send(fd, &question, sizeof(question), 0) < 0 ||
        recv(fd, &answer, sizeof(answer), 0) != sizeof(answer))
        return NO_UID;
    /* The kernel shows a socket that has been closed as root's. */
    bool is_held = answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY &&
                   answer.body.idiag_state == TCP_ESTABLISHED && answer.body.idiag_inode;
    return is_held ? answer.body.idiag_uid : NO_UID;
}
