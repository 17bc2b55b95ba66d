//! The types of protocol.h.

use std::ffi::{c_char, c_int, c_void};

pub type Guest = *mut c_void;

#[repr(C)]
pub struct Region {
    pub guest_address: u64,
    pub bytes: u64,
    pub frontend_address: u64,
    pub offset: u64,
    pub fd: c_int,
}

#[repr(C)]
pub enum MemoryChange {
    Replace,
    Add,
    Remove,
}

#[repr(C)]
pub enum RingSetting {
    Size,
    Addresses,
    Base,
    Kick,
    Call,
    Enabled,
}

#[repr(C)]
pub struct JournalShape {
    pub offset: u64,
    pub bytes: u64,
    pub queue_count: u16,
    pub queue_size: u16,
}

#[repr(C)]
pub struct Calls {
    pub await_request: extern "C" fn(Guest),
    pub features: extern "C" fn(Guest) -> u64,
    pub queue_count: extern "C" fn(Guest) -> u32,
    pub read_config: extern "C" fn(Guest, u32, *mut u8, u32),
    pub set_features: extern "C" fn(Guest, u64) -> bool,
    pub change_memory: extern "C" fn(Guest, MemoryChange, *const Region, usize) -> bool,
    pub set_ring: extern "C" fn(Guest, u32, RingSetting, *const u64) -> bool,
    pub stop_ring: extern "C" fn(Guest, u32, &mut u32) -> bool,
    pub make_journal: extern "C" fn(Guest, &mut JournalShape) -> c_int,
    pub set_journal: extern "C" fn(Guest, &JournalShape, c_int) -> bool,
    pub memory_slot_count: u32,
}

#[repr(C)]
pub struct Protocol {
    pub abi_version: u32,
    pub serve: unsafe extern "C" fn(c_int, &'static Calls, Guest, *mut c_char, usize),
}
