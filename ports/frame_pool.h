/* Pools of frames for raw ports. Each is NULL without memory, and freed by rte_mempool_free. */
#pragma once

#include <rte_mbuf.h>

enum { XDP_FRAME_BYTES = 4096 }; /* with its mbuf, and the pool's header */

struct rte_mempool *frame_pool_create(unsigned frame_count, unsigned buffer_bytes,
                                      unsigned caching_cores);
/*
 * af_xdp shows the kernel only as many bytes as the frames add up to, and the kernel drops a frame
 * beyond them or across a page. So here frames fill one page each, with no gap.
 */
struct rte_mempool *frame_pool_create_for_xdp(unsigned frame_count);
