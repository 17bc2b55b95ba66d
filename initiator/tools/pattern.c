#include "initiator/tools/pattern.h"

#include <string.h>

#include "common/util.h"

#define MAGIC UINT64_C(0x2e796177656e616c) /* "laneway." */
enum { SECTOR_BYTES = 512, BODY_WORDS = SECTOR_BYTES / 8 - 4 };

struct sector {
    uint64_t magic, offset, stamp, seed;
    uint64_t body[BODY_WORDS];
};

static void fill_sector(struct sector *sector, uint64_t offset, uint64_t stamp)
{
    uint64_t word = scramble(scramble(offset) + stamp), step = scramble(word) | 1;
    sector->magic = MAGIC;
    sector->offset = offset;
    sector->stamp = stamp;
    sector->seed = word;
    for (unsigned i = 0; i < BODY_WORDS; i++)
        sector->body[i] = word += step;
}

void pattern_fill(void *buffer, size_t bytes, uint64_t offset, uint64_t stamp)
{
    struct sector *sectors = buffer;
    for (size_t i = 0; i < bytes / SECTOR_BYTES; i++)
        fill_sector(&sectors[i], offset + i * SECTOR_BYTES, stamp);
}

static enum pattern_verdict check_sector(const struct sector *sector, uint64_t offset,
                                         uint64_t stamp)
{
    static const struct sector blank;
    struct sector expected;
    if (!stamp && sector->magic != MAGIC)
        return memcmp(sector, &blank, sizeof(blank)) == 0 ? PATTERN_BLANK : PATTERN_FOREIGN;
    fill_sector(&expected, offset, stamp ? stamp : sector->stamp);
    return memcmp(sector, &expected, sizeof(expected)) == 0 ? PATTERN_GOOD : PATTERN_WRONG;
}

enum pattern_verdict pattern_check(const void *buffer, size_t bytes, uint64_t offset,
                                   uint64_t stamp)
{
    const struct sector *sectors = buffer;
    enum pattern_verdict worst = PATTERN_GOOD;
    for (size_t i = 0; i < bytes / SECTOR_BYTES; i++) {
        enum pattern_verdict verdict = check_sector(&sectors[i], offset + i * SECTOR_BYTES, stamp);
        worst = MAX(worst, verdict);
    }
    return worst;
}
