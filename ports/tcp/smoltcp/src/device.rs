//! A smoltcp device that has at most one packet to give, and sends through the caller's outlet.

use std::slice;

use smoltcp::phy::{self, DeviceCapabilities, PacketMeta};
use smoltcp::time::Instant;

#[repr(C)]
pub struct Outlet {
    take: unsafe extern "C" fn(*mut Outlet) -> *mut u8,
    give: unsafe extern "C" fn(*mut Outlet, usize, u16),
    room_bytes: usize,
    pub now_ns: u64,
    pub on_link: bool,
}

pub struct Device<'a> {
    pub capabilities: &'a DeviceCapabilities,
    pub packet: Option<&'a [u8]>,
    pub outlet: *mut Outlet,
}

impl Device<'_> {
    pub fn has_room(&mut self) -> bool {
        unsafe { !((*self.outlet).take)(self.outlet).is_null() }
    }
}

pub struct Arrival<'a>(&'a [u8]);

impl phy::RxToken for Arrival<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

pub struct Departure {
    outlet: *mut Outlet,
    segment_bytes: u16,
}

impl phy::TxToken for Departure {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, bytes: usize, write: F) -> R {
        unsafe {
            let room = ((*self.outlet).take)(self.outlet);
            if room.is_null() || bytes > (*self.outlet).room_bytes {
                // Only a reply to a packet can come here, and it is as good as lost on the wire.
                return write(&mut vec![0; bytes]);
            }
            let result = write(slice::from_raw_parts_mut(room, bytes));
            ((*self.outlet).give)(self.outlet, bytes, self.segment_bytes);
            result
        }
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
        = Departure
    where
        Self: 'a;

    fn receive(&mut self, now: Instant) -> Option<(Arrival<'_>, Departure)> {
        Some((Arrival(self.packet.take()?), self.transmit(now)?))
    }

    fn transmit(&mut self, _: Instant) -> Option<Departure> {
        Some(Departure {
            outlet: self.outlet,
            segment_bytes: 0,
        })
    }

    fn capabilities(&self) -> DeviceCapabilities {
        self.capabilities.clone()
    }
}
