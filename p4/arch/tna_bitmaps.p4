// The PDU stage's memory on Tofino, which reads and writes a cell in one step of one stage.

#define SLOT(number) number : give(32w1 << (number ^ 24));
#define FOUR_SLOTS(first) SLOT(first) SLOT((first + 1)) SLOT((first + 2)) SLOT((first + 3))

control LocateSlot(in bit<16> queue, in bit<8> cid_high, in bit<8> cid_low, out window_t window,
                   out bit<32> slot_bit) {
    Hash<window_t>(HashAlgorithm_t.IDENTITY) joined;

    action join() { window = joined.get({queue[11:0], cid_high[1:0], cid_low[7:5]}); }
    action give(bit<32> bits) { slot_bit = bits; }
    // Tofino shifts only by constants.
    table slots {
        key = { cid_low[4:0] : exact @name("slot"); }
        actions = { give; }
        const entries = {
            FOUR_SLOTS(0) FOUR_SLOTS(4) FOUR_SLOTS(8) FOUR_SLOTS(12)
            FOUR_SLOTS(16) FOUR_SLOTS(20) FOUR_SLOTS(24) FOUR_SLOTS(28)
        }
        const default_action = give(0);
        size = 32;
    }

    apply {
        join();
        slots.apply();
    }
}

#define STEP(name, after)                                                    \
    RegisterAction<bit<32>, window_t, bit<32>>(cells) name = {               \
        void apply(inout bit<32> cell, out bit<32> old) { old = cell; cell = after; } \
    }

control Bitmaps(in bit<8> access, in window_t window, in bit<32> bits, inout bit<32> before) {
    Register<bit<32>, window_t>(MAX_WINDOWS) cells;
    STEP(reading, cell);
    STEP(setting, cell | bits);
    STEP(clearing, cell & ~bits);
    STEP(taking, 0);

    action read() { before = reading.execute(window); }
    action set() { before = setting.execute(window); }
    action clear() { before = clearing.execute(window); }
    action take() { before = taking.execute(window); }
    table accesses {
        key = { access : exact @name("access"); }
        actions = { read; set; clear; take; @defaultonly NoAction; }
        const entries = {
            ACCESS_READ : read();
            ACCESS_SET : set();
            ACCESS_CLEAR : clear();
            ACCESS_TAKE : take();
        }
        const default_action = NoAction;
        size = 8;
    }

    apply { accesses.apply(); }
}

control SplitSlots(in bit<32> slots, in bit<32> slot_bit, out bit<32> own, out bit<32> others) {
    action split() {
        own = slots & slot_bit;
        others = slots ^ slot_bit;
    }
    // Without a table, the compiler moves both into the conditions, which have no ALU.
    table always {
        actions = { split; }
        const default_action = split;
        size = 1;
    }

    apply { always.apply(); }
}
