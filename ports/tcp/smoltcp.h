/*
 * The C face of smoltcp, which smoltcp/src/lib.rs mirrors. It is loaded when a port first needs
 * it, so that the rest of laneway builds and runs without Rust. TCP checksums are the caller's.
 */
#pragma once

#include <netinet/in.h>
#include <sys/uio.h>

#include "common/failure.h"

enum { SMOLTCP_ABI_VERSION = 2, MAX_PORT_ADDRESSES = 8, MAX_GATEWAYS = 2 };

/* Here and below, an IPv4 address is mapped into IPv6. */
struct ip_prefix {
    struct in6_addr address;
    uint32_t length; /* in bits of its own family */
};

struct ip_settings {
    uint32_t address_count, gateway_count;
    struct ip_prefix addresses[MAX_PORT_ADDRESSES];
    struct in6_addr gateways[MAX_GATEWAYS];
};

struct smoltcp_settings {
    uint64_t seed;
    uint32_t mtu;
    uint32_t offloaded_bytes; /* the longest packet that the port cuts into segments, or 0 */
    struct ip_settings ip;
    uint8_t mac[6];
};

struct flow_key {
    struct in6_addr local, remote;
    uint16_t local_tcp_port, remote_tcp_port;
};

/* Where packets go. `take` gives a buffer for one, or NULL; the same buffer, until `give` sends it.
 */
struct smoltcp_outlet {
    uint8_t *(*take)(struct smoltcp_outlet *outlet);
    void (*give)(struct smoltcp_outlet *outlet, size_t bytes, uint16_t segment_bytes);
    size_t room_bytes;
    uint64_t now_ns;
    bool on_link; /* packets in and out are Ethernet frames, and neighbours are looked up */
};

enum tcp_phase { TCP_OPENING, TCP_OPEN, TCP_PEER_CLOSED, TCP_CLOSED };

struct tcp_status {
    uint32_t phase; /* enum tcp_phase */
    uint32_t readable_bytes, room_bytes;
};

struct smoltcp_interface;
struct smoltcp_socket; /* it may be used with one interface after another, if they are alike */

struct smoltcp {
    uint64_t abi_version;
    struct smoltcp_interface *(*interface_create)(const struct smoltcp_settings *settings);
    void (*interface_destroy)(struct smoltcp_interface *interface);
    /* `buffers` has two of `buffer_bytes`. Unless it dials, the socket awaits the peer's SYN. */
    struct smoltcp_socket *(*socket_create)(struct smoltcp_interface *interface,
                                            const struct flow_key *key, bool dials,
                                            uint8_t *buffers, size_t buffer_bytes);
    void (*socket_destroy)(struct smoltcp_socket *socket);
    /* Without a socket, it answers for the interface itself. It may change the packet. */
    void (*input)(struct smoltcp_interface *interface, struct smoltcp_socket *socket,
                  uint8_t *packet, size_t bytes, struct smoltcp_outlet *outlet);
    /* Returns when it next has something to send: at once, if the outlet filled up. */
    uint64_t (*output)(struct smoltcp_interface *interface, struct smoltcp_socket *socket,
                       struct smoltcp_outlet *outlet);
    struct tcp_status (*status)(struct smoltcp_socket *socket);
    size_t (*write)(struct smoltcp_socket *socket, const struct iovec *pieces, unsigned count);
    size_t (*read)(struct smoltcp_socket *socket, const struct iovec *pieces, unsigned count);
    void (*close)(struct smoltcp_socket *socket, bool reset);
};

/* Empty until smoltcp_load has succeeded. */
extern struct smoltcp smoltcp;
bool smoltcp_load(struct failure *why);
