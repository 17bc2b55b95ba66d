// The PDU stage's memory, on a target with plain registers and shifts.

control LocateSlot(in bit<16> queue, in bit<8> cid_high, in bit<8> cid_low, out window_t window,
                   out bit<32> slot_bit) {
    apply {
        window = ((bit<32>)queue << 5) | ((bit<32>)cid_high << 3);
        window = window | ((bit<32>)cid_low >> 5);
        slot_bit = (bit<32>)1 << ((cid_low & 31) ^ 24);
    }
}

control Bitmaps(in bit<8> access, in window_t window, in bit<32> bits, inout bit<32> before) {
    REGISTER(MAX_WINDOWS) cells;

    apply {
        if (access != ACCESS_NONE) {
            REGISTER_READ(cells, before, window);
            bit<32> after = before | bits;
            if (access == ACCESS_CLEAR) {
                after = after ^ bits;
            } else if (access == ACCESS_TAKE) {
                after = 0;
            }
            if (access != ACCESS_READ) {
                cells.write(window, after);
            }
        }
    }
}

control SplitSlots(in bit<32> slots, in bit<32> slot_bit, out bit<32> own, out bit<32> others) {
    apply {
        own = slots & slot_bit;
        others = slots ^ slot_bit;
    }
}
