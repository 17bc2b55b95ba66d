#include "ports/frame_pool.h"

#include <rte_malloc.h>

enum { CACHED_FRAMES = 64 };

static void choose_name(char name[RTE_MEMPOOL_NAMESIZE])
{
    static unsigned serial;
    (void)snprintf(name, RTE_MEMPOOL_NAMESIZE, "frames%u", serial++);
}

static unsigned with_caches(unsigned frame_count, unsigned caching_cores)
{
    return frame_count + 2 * CACHED_FRAMES * caching_cores;
}

struct rte_mempool *frame_pool_create(unsigned frame_count, unsigned buffer_bytes,
                                      unsigned caching_cores)
{
    char name[RTE_MEMPOOL_NAMESIZE];
    choose_name(name);
    return rte_pktmbuf_pool_create(name, with_caches(frame_count, caching_cores),
                                   caching_cores ? CACHED_FRAMES : 0, 0,
                                   buffer_bytes + RTE_PKTMBUF_HEADROOM, SOCKET_ID_ANY);
}

static void free_pages(struct rte_mempool_memhdr *chunk, void *pages)
{
    (void)chunk;
    rte_free(pages);
}

struct rte_mempool *frame_pool_create_for_xdp(unsigned frame_count)
{
    char name[RTE_MEMPOOL_NAMESIZE];
    choose_name(name);
    unsigned flags = RTE_MEMPOOL_F_NO_SPREAD | RTE_MEMPOOL_F_NO_IOVA_CONTIG;
    unsigned count = with_caches(frame_count, rte_lcore_count());
    struct rte_mempool *pool = rte_mempool_create_empty(
        name, count, XDP_FRAME_BYTES - rte_mempool_calc_obj_size(0, flags, NULL), CACHED_FRAMES,
        sizeof(struct rte_pktmbuf_pool_private), SOCKET_ID_ANY, flags);
    size_t bytes = (size_t)count * XDP_FRAME_BYTES;
    char *pages = pool ? rte_malloc(NULL, bytes, XDP_FRAME_BYTES) : NULL;
    if (!pages || rte_mempool_set_ops_byname(pool, "ring_mp_mc", NULL) != 0 ||
        rte_mempool_populate_iova(pool, pages, RTE_BAD_IOVA, bytes, free_pages, pages) <= 0) {
        rte_free(pages);
        rte_mempool_free(pool);
        return NULL;
    }
    rte_pktmbuf_pool_init(pool, NULL);
    rte_mempool_obj_iter(pool, rte_pktmbuf_init, NULL);
    return pool;
}
