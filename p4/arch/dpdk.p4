// Counters and meters, as p4c-dpdk has them. They must be told how long a frame is.

#define LANEWAY_COUNTER(cells) Counter<bit<64>, bit<16>>(cells, PNA_CounterType_t.PACKETS)
#define LANEWAY_BYTE_COUNTER(cells) \
    Counter<bit<64>, bit<16>>(cells, PNA_CounterType_t.PACKETS_AND_BYTES)
#define LANEWAY_COUNT_BYTES(name, index, bytes) name.count(index, bytes)
#define LANEWAY_METER(cells) Meter<bit<16>>(cells, PNA_MeterType_t.BYTES)
// DPDK's green, yellow and red have the numbers of PNA's RED, GREEN and YELLOW.
#define LANEWAY_COLOUR(name, index, bytes, into)                                      \
    PNA_MeterColor_t rotated = name.dpdk_execute(index, PNA_MeterColor_t.RED, bytes); \
    if (rotated == PNA_MeterColor_t.RED) { into = COLOUR_GREEN; }                     \
    else if (rotated == PNA_MeterColor_t.GREEN) { into = COLOUR_YELLOW; }             \
    else { into = COLOUR_RED; }
#define LANEWAY_INDEX(number) number
