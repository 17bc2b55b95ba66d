#include "dpdk_app/backend/spdk/messages.h"

#include <ctype.h>
#include <pthread.h>
#include <spdk/log.h>
#include <stdatomic.h>
#include <string.h>

#include "dpdk_app/runtime/log.h"

enum { MAX_LINES = 16, LINE_BYTES = 256, ERRORS_BYTES = 512 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char lines[MAX_LINES][LINE_BYTES], errors[ERRORS_BYTES];
static atomic_uint line_count;

/* Loses a line rather than wait. */
static void keep(int level, const char *file, const int line_number, const char *function,
                 const char *format, va_list arguments)
{
    (void)file;
    (void)line_number;
    (void)function;
    if (level > SPDK_LOG_WARN || pthread_mutex_trylock(&lock) != 0)
        return;
    char line[LINE_BYTES];
    (void)vsnprintf(line, sizeof(line), format, arguments);
    size_t length = 0;
    for (const char *next = line; *next; next++) {
        if (!isspace((unsigned char)*next))
            line[length++] = *next;
        else if (length && line[length - 1] != ' ')
            line[length++] = ' ';
    }
    line[length - (length && line[length - 1] == ' ')] = '\0';
    if (line_count < MAX_LINES)
        memcpy(lines[line_count++], line, sizeof(line));
    size_t used = strlen(errors);
    if (level == SPDK_LOG_ERROR)
        (void)snprintf(errors + used, sizeof(errors) - used, "%s%s", used ? "; " : "", line);
    pthread_mutex_unlock(&lock);
}

void messages_capture(void)
{
    spdk_log_open(keep);
}

void messages_pass_on(void)
{
    if (!line_count)
        return;
    pthread_mutex_lock(&lock);
    for (unsigned i = 0; i < line_count; i++)
        log_line("SPDK: %s", lines[i]);
    line_count = 0;
    pthread_mutex_unlock(&lock);
}

const char *messages_errors(void)
{
    static char copy[ERRORS_BYTES];
    pthread_mutex_lock(&lock);
    memcpy(copy, errors, sizeof(copy));
    pthread_mutex_unlock(&lock);
    return copy[0] ? copy : "it gave no reason";
}

void messages_forget_errors(void)
{
    pthread_mutex_lock(&lock);
    errors[0] = '\0';
    pthread_mutex_unlock(&lock);
}
