/*
 * Fuzzes the RPC socket, from its framing to its methods, while hosts are attached. With
 * FUZZ_SHOW_OUTCOME set, it prints the replies.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "dpdk_app/control/rpc.h"
#include "tests/fuzz/hosts.h"
#include "tests/fuzz/region.h"
#include "tests/fuzz/rpc_confinement.h"

/* Actions below these are the hosts'. A step's argument is a client's or a key file's number. */
enum {
    RPC_HANG_UP = HOST_ACTION_COUNT,
    RPC_KEY_FILE,
    RPC_TEXT_WITH_REGION,
    RPC_TEXT /* and all above */
};
enum { CLIENT_COUNT = 2, MAX_LINE_BYTES = 4 * MIB };

static struct sockaddr_un address = {AF_UNIX};
static struct client_region region;
static struct client {
    int fd; /* 0 while closed */
    size_t line_bytes;
    char line[MAX_LINE_BYTES];
} clients[CLIENT_COUNT];

static void check_reply(const char *line, size_t length)
{
    json_t *reply = json_loadb(line, length, JSON_ALLOW_NUL, NULL);
    const json_t *one = json_array_get(reply, 0) ?: reply;
    if (!json_object_get(one, "result") == !json_object_get(one, "error"))
        finding("a reply is not JSON with either a result or an error");
    json_decref(reply);
    if (getenv("FUZZ_SHOW_OUTCOME"))
        (void)fwrite(line, 1, length, stdout);
}

static void read_replies(struct client *client)
{
    ssize_t received;
    while ((received = recv(client->fd, client->line + client->line_bytes,
                            MAX_LINE_BYTES - client->line_bytes, 0)) > 0) {
        client->line_bytes += (size_t)received;
        for (const char *end; (end = memchr(client->line, '\n', client->line_bytes));) {
            size_t length = (size_t)(end + 1 - client->line);
            check_reply(client->line, length);
            memmove(client->line, end + 1, client->line_bytes -= length);
        }
    }
}

static void hang_up(struct client *client)
{
    if (client->fd)
        close(client->fd);
    client->fd = 0;
    client->line_bytes = 0;
}

static void say(struct client *client, struct script text, bool with_region)
{
    if (!client->fd) {
        client->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
        if (client->fd < 0 || connect(client->fd, (struct sockaddr *)&address, sizeof(address)))
            finding("the RPC socket takes no more clients");
    }
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(region.granted))] = {0};
    struct iovec piece = {(void *)text.next, script_bytes(text)};
    struct msghdr message = {.msg_iov = &piece, .msg_iovlen = 1};
    if (with_region) {
        client_region_close(&region);
        client_region_open(&region);
        message.msg_control = control;
        message.msg_controllen = sizeof(control);
        struct cmsghdr *rights = (struct cmsghdr *)control;
        *rights = (struct cmsghdr){CMSG_LEN(sizeof(region.granted)), SOL_SOCKET, SCM_RIGHTS};
        memcpy(CMSG_DATA(rights), region.granted, sizeof(region.granted));
    }
    bool sent = sendmsg(client->fd, &message, MSG_NOSIGNAL) >= 0;
    /* A removal takes a few of the control core's tries. */
    for (unsigned i = 0; i < 4; i++)
        stage_wait(i ? 5 : 0);
    read_replies(client);
    if (!sent)
        hang_up(client);
}

static void play(struct step step)
{
    struct client *client = &clients[step.argument % CLIENT_COUNT];
    if (step.action < RPC_HANG_UP)
        hosts_play(step);
    else if (step.action == RPC_HANG_UP)
        hang_up(client);
    else if (step.action == RPC_KEY_FILE)
        confinement_write_key(step.argument, step.body);
    else
        say(client, step.body, step.action == RPC_TEXT_WITH_REGION);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    struct script script = {bytes, bytes + length};
    stage_open(&script);
    hosts_admit();
    if (snprintf(address.sun_path, sizeof(address.sun_path), "%s", stage_path("rpc.sock")) >=
        (int)sizeof(address.sun_path))
        finding("TMPDIR is too long for a socket");
    struct failure why;
    if (!rpc_server_open(address.sun_path, &why))
        finding(why.text);
    for (struct step step; script_next(&script, &step);)
        play(step);
    for (unsigned i = 0; i < CLIENT_COUNT; i++)
        hang_up(&clients[i]);
    client_region_close(&region);
    hosts_leave();
    stage_settle();
    rpc_server_close();
    confinement_forget_objects();
    world_destroy();
    confinement_reset();
    return 0;
}
