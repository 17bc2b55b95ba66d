#include "initiator/lib/url.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <uriparser/Uri.h>
#include <uuid/uuid.h>

#define URL_FORM \
    "nvme+tcp://HOST[:4420]/NAME[?nsid=&hostnqn=&lane=&path=&timeout=&reconnect=&also=]"
#define DEFAULT_SERVICE "4420"
#define HOST_NQN_FILE "/etc/nvme/hostnqn"
enum { MAX_TIMEOUT_S = 86400 };

static const char *const key_parameters[KEY_USE_COUNT] = {"dhchap_key_file", "dhchap_ctrl_key_file",
                                                          "psk_file"};

static size_t range_length(UriTextRangeA range)
{
    return (size_t)(range.afterLast - range.first);
}

/* False if it is empty, does not fit, or holds an escaped NUL. */
static bool copy_unescaped(char *into, size_t capacity, UriTextRangeA range)
{
    char *text = range_length(range) ? strndup(range.first, range_length(range)) : NULL;
    if (!text)
        return false;
    size_t length = (size_t)(uriUnescapeInPlaceA(text) - text);
    bool fits = length < capacity && length == strlen(text);
    if (fits)
        memcpy(into, text, length + 1);
    free(text);
    return fits;
}

static bool parse_number(const char *text, uint32_t max, uint32_t *number)
{
    char *end;
    unsigned long long value = strtoull(text, &end, 10);
    *number = (uint32_t)value;
    return text[0] >= '0' && text[0] <= '9' && !*end && value >= 1 && value <= max;
}

static bool set_host_nqn(struct address *address, const char *nqn, struct failure *why)
{
    if (strncmp(nqn, "nqn.", 4) != 0 || strlen(nqn) >= sizeof(address->host_nqn))
        return FAIL(why, -EINVAL,
                    "host NQN \"%s\" must start with \"nqn.\" and be at most %d bytes", nqn,
                    NVME_NQN_MAX_BYTES);
    memcpy(address->host_nqn, nqn, strlen(nqn) + 1);
    return true;
}

static bool set_default_host_nqn(struct address *address, struct failure *why)
{
    const char *from_environment = getenv("LANEWAY_HOSTNQN");
    if (from_environment && *from_environment)
        return set_host_nqn(address, from_environment, why);

    char nqn[NVME_NQN_FIELD_BYTES] = "";
    FILE *file = fopen(HOST_NQN_FILE, "re");
    if (file) {
        bool found = fscanf(file, "%255s", nqn) == 1;
        (void)fclose(file);
        if (found)
            return set_host_nqn(address, nqn, why);
    }
    /* The same on every run, so that an operator can list it. */
    char machine[HOST_NAME_MAX + 1] = "", text[UUID_STR_LEN];
    uuid_t id;
    (void)gethostname(machine, sizeof(machine) - 1);
    uuid_generate_sha1(id, *uuid_get_template("dns"), machine, strlen(machine));
    uuid_unparse_lower(id, text);
    (void)snprintf(nqn, sizeof(nqn), "nqn.2014-08.org.nvmexpress:uuid:%s", text);
    return set_host_nqn(address, nqn, why);
}

static bool set_path(struct address *address, const char *path, struct failure *why)
{
    for (address->path = 0; address->path <= PATH_AUTO; address->path++) {
        if (!strcasecmp(path, path_name(address->path)))
            return true;
    }
    return FAIL(why, -EINVAL, "unknown path \"%s\"; use auto, tcp, shared, mediated or direct",
                path);
}

/* It is read again to reconnect, when the program may be in another folder. */
static bool set_key_file(struct address *address, enum key_use use, const char *path,
                         struct failure *why)
{
    char folder[PATH_MAX] = "";
    if (!key_check_not_inline(path, why))
        return false;
    bool relative = *path != '/' && getcwd(folder, sizeof(folder));
    return snprintf(address->key_files[use], PATH_MAX, "%s%s%s", folder, relative ? "/" : "",
                    path) < PATH_MAX ||
           FAIL(why, -ENAMETOOLONG, "%s is too long", key_parameters[use]);
}

bool address_read_keys(const struct address *address, struct credentials *keys, struct failure *why)
{
    struct key *places[KEY_USE_COUNT] = {&keys->dhchap, &keys->controller, &keys->psk};
    for (enum key_use use = 0; use < KEY_USE_COUNT; use++) {
        const char *path = address->key_files[use];
        if (*path && !(key_read(places[use], path, false, why) &&
                       key_check_kind(places[use], use == USE_PSK ? KEY_PSK : KEY_DHCHAP,
                                      key_parameters[use], why)))
            return false;
    }
    return keys->dhchap.kind || !keys->controller.kind ||
           FAIL(why, -EINVAL, "dhchap_ctrl_key_file needs dhchap_key_file");
}

bool places_add(struct places *places, const struct place *place)
{
    for (unsigned i = 0; i < places->count; i++) {
        if (!strcmp(places->at[i].host, place->host) &&
            !strcmp(places->at[i].service, place->service))
            return true;
    }
    if (places->count == MAX_PLACES)
        return false;
    places->at[places->count++] = *place;
    return true;
}

static bool take_place(struct place *place, const UriUriA *uri)
{
    uint32_t port;
    *place = (struct place){.service = DEFAULT_SERVICE};
    return !uri->userInfo.first && !uri->fragment.first &&
           (!range_length(uri->portText) ||
            (copy_unescaped(place->service, sizeof(place->service), uri->portText) &&
             parse_number(place->service, UINT16_MAX, &port))) &&
           copy_unescaped(place->host, sizeof(place->host), uri->hostText);
}

static bool add_other_places(struct address *address, const char *list, struct failure *why)
{
    for (size_t length; *list; list += length + (list[length] == ',')) {
        char text[MAX_HOST_BYTES + 16];
        UriUriA uri;
        struct place place;
        length = strcspn(list, ",");
        bool parsed =
            snprintf(text, sizeof(text), "//%.*s", (int)length, list) < (int)sizeof(text) &&
            uriParseSingleUriA(&uri, text, NULL) == URI_SUCCESS;
        bool valid = parsed && !uri.pathHead && !uri.query.first && take_place(&place, &uri);
        if (parsed)
            uriFreeUriMembersA(&uri);
        if (!valid || !places_add(&address->places, &place))
            return FAIL(why, -EINVAL, "also lists at most %d of HOST[:PORT], between commas",
                        MAX_PLACES - 1);
    }
    return true;
}

static bool apply_parameter(struct address *address, const char *key, const char *value,
                            const struct laneway_options *options, struct failure *why)
{
    for (enum key_use use = 0; use < KEY_USE_COUNT; use++) {
        if (!strcasecmp(key, key_parameters[use]))
            return set_key_file(address, use, value, why);
    }
    if (!strcasecmp(key, "also"))
        return add_other_places(address, value, why);
    if (!strcasecmp(key, "hostnqn"))
        return set_host_nqn(address, value, why);
    if (!strcasecmp(key, "path"))
        return options->path || set_path(address, value, why);
    if (!strcasecmp(key, "nsid"))
        return parse_number(value, NVME_NSID_ALL - 1, &address->nsid) ||
               FAIL(why, -EINVAL, "nsid \"%s\" must be a number from 1", value);
    if (!strcasecmp(key, "timeout"))
        return parse_number(value, MAX_TIMEOUT_S, &address->timeout_s) ||
               FAIL(why, -EINVAL, "timeout \"%s\" must be whole seconds, from 1 to %d", value,
                    MAX_TIMEOUT_S);
    if (!strcasecmp(key, "reconnect")) {
        address->no_reconnect = !strcasecmp(value, "off");
        return address->no_reconnect || !strcasecmp(value, "on") ||
               FAIL(why, -EINVAL, "reconnect is on or off, not \"%s\"", value);
    }
    if (strcasecmp(key, "lane") != 0)
        return FAIL(why, -EINVAL,
                    "unknown URL parameter \"%s\"; the form is " URL_FORM
                    ", with %s, %s and %s for keys",
                    key, key_parameters[0], key_parameters[1], key_parameters[2]);
    bool latency = !strcasecmp(value, "latency");
    address->lane = latency ? LANEWAY_LANE_LATENCY : LANEWAY_LANE_THROUGHPUT;
    return latency || !strcasecmp(value, "throughput") ||
           FAIL(why, -EINVAL, "unknown lane \"%s\"; use latency or throughput", value);
}

static bool apply_query(struct address *address, UriTextRangeA query,
                        const struct laneway_options *options, struct failure *why)
{
    UriQueryListA *list = NULL;
    if (range_length(query) &&
        uriDissectQueryMallocExA(&list, NULL, query.first, query.afterLast, URI_FALSE,
                                 URI_BR_DONT_TOUCH) != URI_SUCCESS)
        return FAIL(why, -ENOMEM, "no memory for the URL");
    bool valid = true;
    for (const UriQueryListA *item = list; item && valid; item = item->next) {
        for (const UriQueryListA *earlier = list; earlier != item; earlier = earlier->next) {
            if (!strcasecmp(earlier->key, item->key))
                valid = FAIL(why, -EINVAL, "the URL gives \"%s\" twice", item->key);
        }
        if (valid && item->value && *item->value)
            valid = apply_parameter(address, item->key, item->value, options, why);
        else if (valid)
            valid = FAIL(why, -EINVAL, "the URL gives \"%s\" no value", item->key);
    }
    uriFreeQueryListA(list);
    return valid;
}

static bool take_location(struct address *address, const UriUriA *uri)
{
    static const char scheme[] = "nvme+tcp";
    if (range_length(uri->scheme) != strlen(scheme) ||
        strncasecmp(uri->scheme.first, scheme, strlen(scheme)) != 0 || !uri->pathHead ||
        !take_place(&address->place, uri))
        return false;
    places_add(&address->places, &address->place);
    UriTextRangeA name = {uri->pathHead->text.first, uri->pathHead->text.afterLast};
    for (const UriPathSegmentA *part = uri->pathHead; part && range_length(name);
         part = part->next) {
        if (range_length(part->text))
            name.afterLast = part->text.afterLast;
    }
    return copy_unescaped(address->name, sizeof(address->name), name);
}

/* A query may not hold brackets, but people type an IPv6 address there as they do before it. */
static char *escape_brackets(const char *url)
{
    char *escaped = malloc(3 * strlen(url) + 1), *end = escaped;
    for (bool is_query = false; escaped && *url; url++) {
        is_query |= *url == '?';
        if (is_query && (*url == '[' || *url == ']'))
            end = stpcpy(end, *url == '[' ? "%5B" : "%5D");
        else
            *end++ = *url;
    }
    if (escaped)
        *end = '\0';
    return escaped;
}

bool address_parse(struct address *address, const char *url, const struct laneway_options *options,
                   struct failure *why)
{
    *address = (struct address){.place.service = DEFAULT_SERVICE, .path = PATH_AUTO};
    if (!key_check_not_inline(url, why))
        return false;
    UriUriA uri;
    char *escaped = escape_brackets(url);
    bool parsed = escaped && uriParseSingleUriA(&uri, escaped, NULL) == URI_SUCCESS;
    bool valid = parsed && take_location(address, &uri)
                     ? apply_query(address, uri.query, options, why)
                     : FAIL(why, -EINVAL, "\"%s\" is not of the form " URL_FORM, url);
    if (parsed)
        uriFreeUriMembersA(&uri);
    free(escaped);
    if (!valid || (options->path && !set_path(address, options->path, why)))
        return false;
    const char *key_files[] = {options->dhchap_key_file, options->dhchap_ctrl_key_file,
                               options->psk_file};
    for (enum key_use use = 0; use < KEY_USE_COUNT; use++) {
        if (key_files[use] && !set_key_file(address, use, key_files[use], why))
            return false;
    }
    if (options->lane)
        address->lane = options->lane;
    if (options->hostnqn)
        return set_host_nqn(address, options->hostnqn, why);
    return address->host_nqn[0] || set_default_host_nqn(address, why);
}
