//! A smoltcp device that has at most one packet to give, and sends through the caller's outlet.

use std::slice;

use smoltcp::phy::{self, DeviceCapabilities, PacketMeta};
use smoltcp::time::Instant;

use crate::recovery::Recovery;

#[repr(C)]
pub struct Outlet {
    take: unsafe extern "C" fn(*mut Outlet) -> *mut u8,
    give: unsafe extern "C" fn(*mut Outlet, usize, u16),
    room_bytes: usize,
    pub now_ns: u64,
    pub on_link: bool,
}

/// The C side owns the outlet, and changes it in `take` and `give`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct OutletHandle(pub *mut Outlet);

impl OutletHandle {
    pub fn take<'a>(self) -> Option<&'a mut [u8]> {
        unsafe {
            let room = ((*self.0).take)(self.0);
            (!room.is_null()).then(|| slice::from_raw_parts_mut(room, (*self.0).room_bytes))
        }
    }

    pub fn give(self, bytes: usize, segment_bytes: u16) {
        unsafe { ((*self.0).give)(self.0, bytes, segment_bytes) }
    }

    pub fn now_ns(self) -> u64 {
        unsafe { (*self.0).now_ns }
    }

    pub fn is_on_link(self) -> bool {
        unsafe { (*self.0).on_link }
    }
}

pub struct Device<'a> {
    pub capabilities: &'a DeviceCapabilities,
    pub packet: Option<&'a [u8]>,
    pub outlet: OutletHandle,
    pub recovery: Option<&'a mut Recovery>,
}

pub struct Arrival<'a>(&'a [u8]);

impl phy::RxToken for Arrival<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

pub struct Departure<'a> {
    outlet: OutletHandle,
    recovery: Option<&'a mut Recovery>,
    segment_bytes: u16,
}

impl phy::TxToken for Departure<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, mut bytes: usize, write: F) -> R {
        let Some(room) = self.outlet.take().filter(|room| bytes <= room.len()) else {
            // Only a reply to a packet can come here, and it is as good as lost on the wire.
            return write(&mut vec![0; bytes]);
        };
        let result = write(&mut room[..bytes]);
        if let Some(recovery) = self.recovery {
            bytes = recovery.pass(room, bytes, self.outlet.now_ns());
        }
        if bytes > 0 {
            self.outlet.give(bytes, self.segment_bytes);
        }
        result
    }

    fn set_meta(&mut self, meta: PacketMeta) {
        self.segment_bytes = meta.segmentation_offload_size.map_or(0, u16::from);
    }
}

impl phy::Device for Device<'_> {
    type RxToken<'a>
        = Arrival<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Departure<'a>
    where
        Self: 'a;

    fn receive(&mut self, now: Instant) -> Option<(Arrival<'_>, Departure<'_>)> {
        Some((Arrival(self.packet.take()?), self.transmit(now)?))
    }

    fn transmit(&mut self, _: Instant) -> Option<Departure<'_>> {
        Some(Departure {
            outlet: self.outlet,
            recovery: self.recovery.as_deref_mut(),
            segment_bytes: 0,
        })
    }

    fn capabilities(&self) -> DeviceCapabilities {
        self.capabilities.clone()
    }
}
