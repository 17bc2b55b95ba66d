/* An image's keeper: does on Ceph what the succession decides, and tells the control core. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "dpdk_app/backend/rbd/image.h"
#include "dpdk_app/runtime/log.h"
#include "ports/eal.h"

#define DRAIN_PATIENCE_NS (3 * NS_PER_SECOND)
#define READER_INTERVAL_NS NS_PER_SECOND

static struct workload workload;
static atomic_uint last_tenure;

static struct image *image_of(struct succession *succession)
{
    return CONTAINER_OF(succession, struct image, succession);
}

/* Logs each trouble once, for as long as it holds. */
static int complain(struct image *image, const struct failure *why)
{
    if (strcmp(why->text, image->trouble.text) != 0 && image->news.bytes)
        log_line("standing by for image %s: %s", image->name, why->text);
    image->trouble = *why;
    return why->code;
}

static int checked(struct image *image, int error, const char *aim)
{
    struct failure why;
    failure_set(&why, error, "cannot %s: %s", aim,
                error == -ESHUTDOWN || error == -ESTALE ? "another target has fenced this one"
                : error == -EUSERS                      ? "too many targets serve it"
                : error == -EPROTO ? "its record is damaged, or from a later release"
                                   : strerror(-error));
    return error && error != -EBUSY ? complain(image, &why) : error;
}

/* ---- Roll calls ---- */

static json_t *answer(struct meeting *meeting, const json_t *call)
{
    struct image *image = CONTAINER_OF(meeting, struct image, meeting);
    struct succession *succession = &image->succession;
    bool is_heir = (uint64_t)json_integer_value(json_object_get(call, "heir")) == image->session.id;
    if (is_heir)
        succession->is_heir = true;
    if (is_heir || json_is_true(json_object_get(call, "has_news")))
        sem_post(&image->keeper_wake);
    pthread_mutex_lock(&image->news_lock);
    /* Until it has hosts' settings to tell of, it could serve nobody. */
    json_t *told = json_pack("{si sb sb si ss so*}", "load", workload.owned_count, "declines",
                             succession->declines, "is_leaving",
                             succession->is_leaving || !image->news.tells, "seat", image->news.seat,
                             "ip", image->session.ip, "tells", json_deep_copy(image->news.tells));
    pthread_mutex_unlock(&image->news_lock);
    return told;
}

static void lose_watch(struct meeting *meeting)
{
    struct image *image = CONTAINER_OF(meeting, struct image, meeting);
    image->is_watching = false;
    image->troubled_ns = monotonic_ns();
    sem_post(&image->keeper_wake);
}

static bool has_hosts_of(const json_t *theirs, const json_t *ours)
{
    const char *nqn;
    json_t *unused;
    json_object_foreach (json_object_get(ours, "hosts"), nqn, unused) {
        if (!json_object_get(json_object_get(theirs, "hosts"), nqn))
            return false;
    }
    return json_is_false(json_object_get(ours, "is_pinned")) &&
           json_equal(json_object_get(ours, "nqn"), json_object_get(theirs, "nqn"));
}

/* Returns the news of them. One that is slow to answer is taken to be as it was. */
static json_t *read_answers(const struct news *news, const json_t *answers, struct roll *roll)
{
    json_t *peers = json_array();
    roll->count = MIN(json_array_size(answers), (size_t)MAX_SHARING_TARGETS);
    for (unsigned i = 0; i < roll->count; i++) {
        json_t *told = json_array_get(answers, i), *tells = json_object_get(told, "tells");
        json_int_t id = json_integer_value(json_object_get(told, "id"));
        int load = 0, declines = false, is_leaving = false;
        bool is_silent = json_unpack(told, "{si sb sb}", "load", &load, "declines", &declines,
                                     "is_leaving", &is_leaving) != 0;
        roll->peers[i] = (struct peer){id,       load,       is_silent,
                                       declines, is_leaving, has_hosts_of(tells, news->tells)};
        if (!is_silent)
            json_array_append_new(peers, json_pack("{sI sO? sO? sO*}", "id", id, "seat",
                                                   json_object_get(told, "seat"), "ip",
                                                   json_object_get(told, "ip"), "tells", tells));
        for (size_t j = 0; is_silent && j < json_array_size(news->peers); j++) {
            if (json_integer_value(json_object_get(json_array_get(news->peers, j), "id")) == id)
                json_array_append(peers, json_array_get(news->peers, j));
        }
    }
    return peers;
}

static int call_roll(struct succession *self, uint64_t heir, struct roll *roll)
{
    struct image *image = image_of(self);
    struct news *news = &image->news;
    pthread_mutex_lock(&image->news_lock);
    json_t *call =
               json_pack("{sI sb}", "heir", (json_int_t)heir, "has_news", news->has_more_to_tell),
           *answers;
    news->has_more_to_tell = false;
    pthread_mutex_unlock(&image->news_lock);
    int error = meeting_call_roll(&image->meeting, call, &answers);
    json_decref(call);
    if (error)
        return checked(image, error, "reach the other targets");
    pthread_mutex_lock(&image->news_lock);
    json_t *peers = read_answers(news, answers, roll);
    if (!json_equal(peers, news->peers))
        image_announce(image);
    json_decref(news->peers);
    news->peers = peers;
    json_decref(answers);
    pthread_mutex_unlock(&image->news_lock);
    return 0;
}

/* ---- The client ---- */

static bool check_size(struct image *image, struct failure *why)
{
    uint64_t bytes;
    int error = rbd_get_size(image->session.image, &bytes);
    if (error)
        return FAIL(why, error, "cannot read the size of %s: %s", image->name, strerror(-error));
    bytes -= bytes % image->block_bytes;
    if (!bytes || bytes < image->news.bytes)
        return FAIL(why, -EINVAL, "image %s is too small; grow it with `rbd resize`", image->name);
    if (bytes > image->news.bytes) {
        pthread_mutex_lock(&image->news_lock);
        image->news.bytes = bytes;
        pthread_mutex_unlock(&image->news_lock);
        image_announce(image);
    }
    return true;
}

static bool open_session(struct image *image, struct failure *why)
{
    struct session *session = &image->session;
    if (!session_open(session, &image->address, why))
        return false;
    if (!*image->backing)
        memcpy(image->backing, session->backing, sizeof(image->backing));
    if (strcmp(image->backing, session->backing) != 0)
        return FAIL(why, -ESTALE, "%s is not the image that was served before", image->name);
    if (uuid_is_null(image->uuid))
        uuid_generate_sha1(image->uuid, *uuid_get_template("oid"), image->backing,
                           strlen(image->backing));
    if (!*image->meeting.object)
        uuid_unparse_lower(image->uuid, stpcpy(image->meeting.object, "laneway."));
    memcpy(&image->succession.salt, image->uuid, sizeof(image->succession.salt));
    image->succession.id = session->id;
    return true;
}

static void stop_watching(struct image *image)
{
    porter_stop_serving(image, true);
    porter_set_watching(image, false);
    meeting_unwatch(&image->meeting);
}

static int join(struct succession *self)
{
    struct image *image = image_of(self);
    struct failure why;
    stop_watching(image);
    if (image->is_fenced)
        return checked(image, -ESHUTDOWN, "use it");
    if (!image->session.image && !open_session(image, &why))
        return complain(image, &why);
    struct locker locker;
    int error = meeting_watch(&image->meeting);
    image->is_alone = error == -EPERM && image->address.read_only;
    if (image->is_alone)
        error = 0;
    porter_set_watching(image, !error);
    if (!error && !image->is_alone)
        error = session_find_locker(&image->session, &locker)
                    ?: meeting_take_seat(&image->meeting, locker.id);
    pthread_mutex_lock(&image->news_lock);
    image->news.seat = image->meeting.seat;
    image->news.has_more_to_tell = true;
    pthread_mutex_unlock(&image->news_lock);
    image_announce(image);
    return checked(image, error, "join the targets that serve it");
}

static void await_idle(struct image *image, uint64_t deadline_ns)
{
    while (!porter_is_idle(image) && monotonic_ns() < deadline_ns)
        nanosleep(&(struct timespec){.tv_nsec = NS_PER_MS}, NULL);
}

static void leave(struct succession *self)
{
    struct image *image = image_of(self);
    if (image->tenure && !image->closing)
        log_line("lost image %s", image->name);
    stop_watching(image);
    await_idle(image, UINT64_MAX);
    session_close(&image->session);
    image->is_fenced = false;
}

/* ---- The lock ---- */

static int find_holder(struct succession *self, struct holder *holder)
{
    struct image *image = image_of(self);
    struct locker locker;
    int error = session_find_locker(&image->session, &locker);
    *holder = (struct holder){locker.id};
    if (!error && locker.id && locker.id != self->id)
        error = meeting_has_seat(&image->meeting, locker.id, &holder->is_target);
    if (!error && locker.id && locker.id != self->id && !holder->is_target)
        error = session_check_left(&image->session, locker.id, &holder->has_left);
    if (!error && locker.id && locker.id != self->id) {
        struct failure why;
        failure_set(&why, -EBUSY, "%.200s owns it", locker.address);
        complain(image, &why);
    }
    return checked(image, error, "read its lock");
}

static int accuse(struct succession *self, uint64_t id)
{
    return checked(image_of(self), meeting_accuse(&image_of(self)->meeting, id),
                   "depose its owner");
}

static int depose(struct succession *self, uint64_t id)
{
    struct image *image = image_of(self);
    struct locker locker;
    int error = session_find_locker(&image->session, &locker);
    if (!error && locker.id == id) {
        log_line("blocklisting %s, which owns image %s and has fallen silent", locker.address,
                 image->name);
        error = session_depose(&image->session, &locker);
    }
    return checked(image, error, "depose its owner");
}

static int take(struct succession *self)
{
    struct image *image = image_of(self);
    struct failure why;
    int error = checked(image, session_take_lock(&image->session), "take its lock");
    /* The last owner may have resized it, so only the size under our own lock counts. */
    if (!error && !check_size(image, &why))
        return complain(image, &why);
    if (!error && *image->trouble.text)
        log_line("took over image %s", image->name);
    if (!error)
        image->trouble = (struct failure){0};
    return error;
}

static int release(struct succession *self)
{
    struct image *image = image_of(self);
    log_line("handing image %s over", image->name);
    return checked(image, rbd_lock_release(image->session.image), "release its lock");
}

/* ---- Serving ---- */

/* An abandoned write may yet be stored, and must not be after a newer one. */
static int serve(struct succession *self)
{
    struct image *image = image_of(self);
    char *note = NULL;
    if (!porter_is_idle(image))
        return -EAGAIN;
    int error = image->address.read_only ? 0 : meeting_read_note(&image->meeting, &note);
    if (error)
        return checked(image, error, "read its reservations");
    uint32_t tenure = ++last_tenure ?: ++last_tenure;
    pthread_mutex_lock(&image->news_lock);
    free(image->news.note);
    image->news.note = note;
    image->news.noted_tenure = tenure;
    pthread_mutex_unlock(&image->news_lock);
    return porter_serve(image, tenure) ? 0 : -EAGAIN;
}

static int stop_serving(struct succession *self)
{
    struct image *image = image_of(self);
    porter_stop_serving(image, false);
    await_idle(image, monotonic_ns() + DRAIN_PATIENCE_NS);
    return porter_is_idle(image) ? 0 : -ETIME;
}

static bool is_serving(struct succession *self)
{
    return image_of(self)->tenure != 0;
}

static bool is_watching(struct succession *self)
{
    return image_of(self)->is_watching && !image_of(self)->is_fenced;
}

static uint64_t troubled_ns(struct succession *self)
{
    return image_of(self)->troubled_ns;
}

static uint64_t now_ns(struct succession *self)
{
    (void)self;
    return monotonic_ns();
}

static void rest(struct succession *self, uint64_t until_ns)
{
    sem_t *wake = &image_of(self)->keeper_wake;
    await_until(wake, until_ns);
    while (sem_trywait(wake) == 0)
        continue;
}

/* ---- The thread ---- */

/* Every target serves an image that is only read. They meet for their seats and their addresses. */
static uint64_t step_as_reader(struct succession *self)
{
    if ((!is_watching(self) && join(self)) || (!is_serving(self) && serve(self)))
        leave(self);
    else if (!image_of(self)->is_alone)
        (void)call_roll(self, 0, &(struct roll){0});
    return monotonic_ns() + READER_INTERVAL_NS;
}

static uint64_t step(struct image *image)
{
    struct succession *self = &image->succession;
    unsigned answered_count = self->answered_count;
    uint64_t due_ns = image->address.read_only ? step_as_reader(self) : succession_step(self);
    struct failure why;
    if (image->session.image && !check_size(image, &why) && !self->holds_lock)
        complain(image, &why);
    if (self->sees_holder != image->news.sees_holder || self->answered_count != answered_count) {
        pthread_mutex_lock(&image->news_lock);
        image->news.sees_holder = self->sees_holder;
        pthread_mutex_unlock(&image->news_lock);
        image_announce(image);
    }
    return due_ns;
}

void *keeper_run(void *argument)
{
    static const struct succession_ops ops = {
        now_ns, is_watching, troubled_ns, join,       leave, call_roll,    find_holder, accuse,
        depose, take,        release,     is_serving, serve, stop_serving, rest};
    struct image *image = argument;
    struct succession *succession = &image->succession;
    eal_leave_polling_cpus(); /* the porter and Ceph's threads inherit this */
    succession->ops = &ops;
    succession->workload = &workload;
    image->meeting = (struct meeting){&image->session, .answer = answer, .lost = lose_watch};
    int error = pthread_create(&image->porter, NULL, porter_run, image);
    uint64_t due_ns = error ? 0 : step(image);
    if (error)
        failure_set(&image->failure, -error, "cannot start a thread: %s", strerror(error));
    else if (!image->session.image || !image->news.bytes)
        image->failure =
            image->trouble.code ? image->trouble : (struct failure){-EIO, "cannot open it"};
    sem_post(&image->opened);
    while (!image->failure.code) {
        if (!image->closing)
            rest(succession, due_ns);
        if (image->closing)
            break;
        due_ns = step(image);
    }
    succession_resign(succession);
    image->porter_ends = true;
    sem_post(&image->porter_wake);
    if (!error)
        pthread_join(image->porter, NULL);
    image_release(image);
    return NULL;
}
