//! One connection: smoltcp's socket, and the loss recovery around it.
//!
//! smoltcp scans a set of sockets for every packet, so each socket here has a set to itself.

use std::ptr;

use smoltcp::iface::{SocketHandle, SocketSet};
use smoltcp::socket::tcp;
use smoltcp::time::Duration;
use smoltcp::wire::IpEndpoint;

use crate::device::OutletHandle;
use crate::interface::Layer;
use crate::recovery::Recovery;

const PROBE_INTERVAL: Duration = Duration::from_secs(5);
/// Below the 30 s after which a host sends its writes again elsewhere.
const SILENCE_LIMIT: Duration = Duration::from_secs(20);
const BARE_ACK_BYTES: usize = 60;

pub struct Socket {
    set: SocketSet<'static>,
    handle: SocketHandle,
    recovery: Recovery,
    pub is_broken: bool,
}

impl Socket {
    /// It dials through `dialer`, or else awaits the peer's SYN.
    pub fn new(
        local: IpEndpoint,
        remote: IpEndpoint,
        dialer: Option<&mut Layer>,
        buffers: &'static mut [u8],
    ) -> Option<Socket> {
        let (inward, outward) = buffers.split_at_mut(buffers.len() / 2);
        let recovery = Recovery::new(local, remote, ptr::from_ref(outward));
        let mut tcp = tcp::Socket::new(
            tcp::SocketBuffer::new(inward),
            tcp::SocketBuffer::new(outward),
        );
        match dialer {
            Some(layer) => tcp.connect(layer.interface.context(), remote, local).ok()?,
            None => tcp.listen(local).ok()?,
        }
        tcp.set_nagle_enabled(false);
        tcp.set_ack_delay(None);
        tcp.set_congestion_control(tcp::CongestionControl::Reno);
        tcp.set_keep_alive(Some(PROBE_INTERVAL));
        tcp.set_timeout(Some(SILENCE_LIMIT));
        let mut set = SocketSet::new(Vec::with_capacity(1));
        Some(Socket {
            handle: set.add(tcp),
            set,
            recovery,
            is_broken: false,
        })
    }

    pub fn tcp(&mut self) -> &mut tcp::Socket<'static> {
        self.set.get_mut(self.handle)
    }

    pub fn input(&mut self, layer: &mut Layer, packet: &mut [u8], outlet: OutletHandle) {
        let recovery = &mut self.recovery;
        let (passes, blocks) = recovery.hear(self.set.get(self.handle), packet, layer.mtu());
        if passes {
            layer.receive(&mut self.set, Some(recovery), packet, outlet);
        }
        recovery.heard(self.set.get(self.handle), blocks, outlet.now_ns());
    }

    fn repair(&mut self, layer: &mut Layer, outlet: OutletHandle) {
        let recovery = &mut self.recovery;
        for _ in 0..recovery.take_duplicate_count(outlet.now_ns()) {
            let mut ack = [0; BARE_ACK_BYTES];
            let bytes = recovery.write_duplicate_ack(self.set.get(self.handle), &mut ack);
            layer.receive(&mut self.set, Some(recovery), &ack[..bytes], outlet);
        }
        if recovery.has_misled {
            layer.send(&mut self.set, Some(recovery), outlet);
            recovery.has_misled = false;
        }
        while let Some(room) = outlet.take()
            && let Some(bytes) = recovery.write_repair(room, outlet.now_ns())
        {
            outlet.give(bytes, 0);
        }
    }

    /// Returns when it next has something to send.
    pub fn output(&mut self, layer: &mut Layer, outlet: OutletHandle) -> u64 {
        // Only a handshake goes by the link, to find the next hop.
        let is_routed = !outlet.is_on_link();
        if is_routed
            && self.recovery.owes_ack()
            && let Some(room) = outlet.take()
            && let Some(bytes) = self.recovery.write_owed_ack(room)
        {
            outlet.give(bytes, 0);
        }
        let repairs = is_routed && self.recovery.is_sending(self.set.get(self.handle));
        if repairs && outlet.take().is_some() {
            self.repair(layer, outlet);
        }
        while layer.send(
            &mut self.set,
            is_routed.then_some(&mut self.recovery),
            outlet,
        ) {}
        let repair_ns = if is_routed && self.recovery.owes_ack() {
            0
        } else if repairs {
            self.recovery.due_ns()
        } else {
            u64::MAX
        };
        repair_ns.min(layer.due_ns(&self.set, outlet))
    }

    pub fn write(&mut self, mut bytes: &[u8]) -> usize {
        let total_bytes = bytes.len();
        let tcp: &mut tcp::Socket = self.set.get_mut(self.handle);
        while !bytes.is_empty() && tcp.can_send() {
            let _ = tcp.send(|room| {
                let (taken, rest) = bytes.split_at(bytes.len().min(room.len()));
                room[..taken.len()].copy_from_slice(taken);
                self.recovery.note_written(&room[..taken.len()]);
                bytes = rest;
                (taken.len(), ())
            });
        }
        total_bytes - bytes.len()
    }

    pub fn read(&mut self, room: &mut [u8]) -> usize {
        let bytes = self.tcp().recv_slice(room).unwrap_or(0);
        self.recovery.note_read(bytes);
        bytes
    }
}
