// Counters and meters, as Tofino has them. It would count each frame's 4 bytes of FCS too.

#define LANEWAY_COUNTER(cells) Counter<bit<64>, bit<16>>(cells, CounterType_t.PACKETS)
#define LANEWAY_BYTE_COUNTER(cells) \
    Counter<bit<64>, bit<16>>(cells, CounterType_t.PACKETS_AND_BYTES)
#define LANEWAY_COUNT_BYTES(name, index, bytes) name.count(index, 4)
#define LANEWAY_METER(cells) \
    Meter<bit<16>>(cells, MeterType_t.BYTES, COLOUR_RED, COLOUR_YELLOW, COLOUR_GREEN)
#define LANEWAY_COLOUR(name, cell, bytes, into) \
    into = name.execute(index = cell, adjust_byte_count = 4)
#define LANEWAY_INDEX(number) number
