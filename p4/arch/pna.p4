// Counters and meters, as the PNA standard has them.

#define LANEWAY_COUNTER(cells) Counter<bit<64>, bit<16>>(cells, PNA_CounterType_t.PACKETS)
#define LANEWAY_BYTE_COUNTER(cells) \
    Counter<bit<64>, bit<16>>(cells, PNA_CounterType_t.PACKETS_AND_BYTES)
#define LANEWAY_COUNT_BYTES(name, index, bytes) name.count(index)
#define LANEWAY_METER(cells) Meter<bit<16>>(cells, PNA_MeterType_t.BYTES)
#define LANEWAY_COLOUR(name, index, bytes, into)                         \
    PNA_MeterColor_t colour = name.execute(index);                       \
    if (colour == PNA_MeterColor_t.GREEN) { into = COLOUR_GREEN; }       \
    else if (colour == PNA_MeterColor_t.YELLOW) { into = COLOUR_YELLOW; } \
    else { into = COLOUR_RED; }
#define LANEWAY_INDEX(number) number
