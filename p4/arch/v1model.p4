// Counters and meters, as v1model has them.

#define LANEWAY_COUNTER(cells) counter(cells, CounterType.packets)
#define LANEWAY_BYTE_COUNTER(cells) counter(cells, CounterType.packets_and_bytes)
#define LANEWAY_COUNT_BYTES(name, index, bytes) name.count(index)
#define LANEWAY_METER(cells) meter(cells, MeterType.bytes)
#define LANEWAY_COLOUR(name, index, bytes, into) name.execute_meter(index, into)
#define LANEWAY_INDEX(number) (bit<32>)number
