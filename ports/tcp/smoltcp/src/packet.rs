//! Reading and writing IP packets that carry TCP, with smoltcp's own codecs.

use smoltcp::phy::{Checksum, ChecksumCapabilities};
use smoltcp::wire::{
    IPV6_HEADER_LEN, IpEndpoint, IpProtocol, IpRepr, TcpControl, TcpOption, TcpPacket, TcpRepr,
    TcpSeqNumber as Sequence,
};

use crate::receipts::Blocks;

const HOP_LIMIT: u8 = 64;
const DEFAULT_SEGMENT_BYTES: u16 = 536;

pub type Tcp<'a> = TcpPacket<&'a mut [u8]>;

pub fn ip_header_bytes(packet: &[u8]) -> usize {
    match packet[0] >> 4 {
        4 => usize::from(packet[0] & 15) * 4,
        _ => IPV6_HEADER_LEN,
    }
}

pub fn tcp_of(packet: &mut [u8]) -> Option<Tcp<'_>> {
    let start = ip_header_bytes(packet);
    TcpPacket::new_checked(packet.get_mut(start..)?).ok()
}

pub fn payload_bytes(tcp: &Tcp) -> usize {
    tcp.as_ref().len() - usize::from(tcp.header_len())
}

pub fn is_bare_ack(tcp: &Tcp) -> bool {
    payload_bytes(tcp) == 0 && !(tcp.syn() || tcp.fin() || tcp.rst())
}

pub struct Options {
    pub blocks: Blocks,
    pub allows_sack: bool,
    pub segment_bytes: u16,
}

pub fn options_of(tcp: &Tcp) -> Options {
    let mut found = Options {
        blocks: [None; 3],
        allows_sack: false,
        segment_bytes: DEFAULT_SEGMENT_BYTES,
    };
    let mut left = TcpPacket::new_unchecked(tcp.as_ref()).options();
    while let Ok((rest, option)) = TcpOption::parse(left) {
        match option {
            TcpOption::EndOfList => break,
            TcpOption::SackPermitted => found.allows_sack = true,
            TcpOption::MaxSegmentSize(bytes @ 1..) => found.segment_bytes = bytes,
            TcpOption::SackRange(ranges) => {
                let edge = |number: u32| Sequence(number as i32);
                found.blocks = ranges.map(|range| range.map(|(a, b)| (edge(a), edge(b))));
            }
            _ => {}
        }
        left = rest;
    }
    found
}

/// One direction of a flow, as the last segment that went that way had it.
#[derive(Clone, Copy)]
pub struct Heading {
    pub from: IpEndpoint,
    pub to: IpEndpoint,
    pub awaited: Sequence,
    pub window: u16,
}

impl Heading {
    /// Returns the packet's length. The TCP checksum is left to the caller, as smoltcp's is.
    pub fn write(&self, room: &mut [u8], start: Sequence, payload: &[u8], blocks: Blocks) -> usize {
        let tcp = TcpRepr {
            src_port: self.from.port,
            dst_port: self.to.port,
            control: if payload.is_empty() {
                TcpControl::None
            } else {
                TcpControl::Psh
            },
            seq_number: start,
            ack_number: Some(self.awaited),
            window_len: self.window,
            window_scale: None,
            max_seg_size: None,
            sack_permitted: false,
            sack_ranges: blocks.map(|block| block.map(|(a, b)| (a.0 as u32, b.0 as u32))),
            timestamp: None,
            payload,
        };
        let (from, to) = (self.from.addr, self.to.addr);
        let ip = IpRepr::new(from, to, IpProtocol::Tcp, tcp.buffer_len(), HOP_LIMIT);
        let mut sums = ChecksumCapabilities::default();
        sums.tcp = Checksum::None;
        let (header, segment) = room[..ip.buffer_len()].split_at_mut(ip.header_len());
        ip.emit(header, &sums);
        tcp.emit(&mut TcpPacket::new_unchecked(segment), &from, &to, &sums);
        ip.buffer_len()
    }
}
