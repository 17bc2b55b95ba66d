//! smoltcp behind the interface in ../smoltcp.h, which says what each function does.
//!
//! smoltcp scans a set of sockets for every packet, so each socket here has a set to itself.

mod device;

use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroUsize;
use std::panic::{self, AssertUnwindSafe};
use std::{ptr, slice};

use smoltcp::iface::{self, PollResult, SocketHandle, SocketSet};
use smoltcp::phy::{Checksum, DeviceCapabilities, Medium};
use smoltcp::socket::tcp::{self, State};
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{ETHERNET_HEADER_LEN, EthernetAddress, HardwareAddress, IpAddress, IpCidr};

use device::{Device, Outlet};

/// smoltcp retransmits after 1 to 60 s, and cannot be told otherwise. So its clock runs fast.
const CLOCK_SPEED: u64 = 20;
const NS_PER_TICK: u64 = 1000 / CLOCK_SPEED;
const PROBE_INTERVAL: Duration = Duration::from_secs(5 * CLOCK_SPEED);
/// Below the 30 s after which a host sends its writes again elsewhere.
const SILENCE_LIMIT: Duration = Duration::from_secs(20 * CLOCK_SPEED);

#[repr(C)]
struct Address([u8; 16]);

impl Address {
    fn get(&self) -> IpAddress {
        Ipv6Addr::from(self.0).to_canonical().into()
    }
}

#[repr(C)]
struct Prefix(Address, u32);

#[repr(C)]
struct Settings {
    seed: u64,
    mtu: u32,
    offloaded_bytes: u32,
    address_count: u32,
    gateway_count: u32,
    addresses: [Prefix; 8],
    gateways: [Address; 2],
    mac: [u8; 6],
}

#[repr(C)]
struct FlowKey {
    local: Address,
    remote: Address,
    local_tcp_port: u16,
    remote_tcp_port: u16,
}

#[repr(u32)]
enum Phase {
    Opening,
    Open,
    PeerClosed,
    Closed,
}

#[repr(C)]
struct Status {
    phase: Phase,
    readable_bytes: u32,
    room_bytes: u32,
}

#[repr(C)]
struct Piece(*mut u8, usize);

struct Layer {
    interface: iface::Interface,
    capabilities: DeviceCapabilities,
}

impl Layer {
    fn new(settings: &Settings, hardware: HardwareAddress) -> Option<Layer> {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.max_transmission_unit = settings.mtu as usize;
        capabilities.checksum.tcp = Checksum::None;
        if hardware == HardwareAddress::Ip {
            capabilities.medium = Medium::Ip;
            // Not for IPv6, where smoltcp 0.14 does not tell the device the size of a segment.
            capabilities.segmentation.tcpv4 = NonZeroUsize::new(settings.offloaded_bytes as usize);

        } else {
            capabilities.max_transmission_unit += ETHERNET_HEADER_LEN;
        }
        let mut config = iface::Config::new(hardware);
        config.random_seed = settings.seed;
        let mut device = Device {
            capabilities: &capabilities,
            packet: None,
            outlet: ptr::null_mut(),
        };
        let mut interface = iface::Interface::new(config, &mut device, Instant::ZERO);
        let prefixes = &settings.addresses[..settings.address_count as usize];
        let subnets = prefixes.iter().map(|p| IpCidr::new(p.0.get(), p.1 as u8));
        interface.update_ip_addrs(|own| own.extend(subnets));
        for gateway in &settings.gateways[..settings.gateway_count as usize] {
            match gateway.get().into() {
                IpAddr::V4(gateway) => interface.routes_mut().add_default_ipv4_route(gateway),
                IpAddr::V6(gateway) => interface.routes_mut().add_default_ipv6_route(gateway),
            }
            .ok()?;
        }
        Some(Layer {
            interface,
            capabilities,
        })
    }
}

struct Interface {
    ip: Layer,
    link: Layer,
}

struct Socket {
    set: SocketSet<'static>,
    handle: SocketHandle,
    broken: bool,
}

impl Socket {
    fn tcp(&mut self) -> &mut tcp::Socket<'static> {
        self.set.get_mut(self.handle)
    }
}

/// A packet that makes smoltcp panic ends its own connection, and no other.
fn contained<T>(work: impl FnOnce() -> T) -> Option<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).ok()
}

fn drive<T>(
    interface: &mut Interface,
    socket: Option<&mut Socket>,
    packet: Option<&[u8]>,
    outlet: *mut Outlet,
    work: impl FnOnce(&mut iface::Interface, Instant, &mut Device, &mut SocketSet) -> T,
) -> Option<T> {
    let (now_ns, on_link) = unsafe { ((*outlet).now_ns, (*outlet).on_link) };
    let now = Instant::from_micros((now_ns / NS_PER_TICK) as i64);
    let layer = if on_link {
        &mut interface.link
    } else {
        &mut interface.ip
    };
    let mut device = Device {
        capabilities: &layer.capabilities,
        packet,
        outlet,
    };
    let run = |set: &mut SocketSet| contained(|| work(&mut layer.interface, now, &mut device, set));
    match socket {
        None => run(&mut SocketSet::new(&mut [][..])),
        Some(socket) if socket.broken => None,
        Some(socket) => {
            let result = run(&mut socket.set);
            socket.broken = result.is_none();
            result
        }
    }
}

extern "C" fn interface_create(settings: &Settings) -> Option<Box<Interface>> {
    panic::set_hook(Box::new(|_| {})); // a polling core does not log
    contained(|| {
        Some(Box::new(Interface {
            ip: Layer::new(settings, HardwareAddress::Ip)?,
            link: Layer::new(settings, EthernetAddress(settings.mac).into())?,
        }))
    })?
}

extern "C" fn destroy<T>(_: Option<Box<T>>) {}

extern "C" fn socket_create(
    interface: &mut Interface,
    key: &FlowKey,
    dials: bool,
    buffers: *mut u8,
    buffer_bytes: usize,
) -> Option<Box<Socket>> {
    let buffers = unsafe { slice::from_raw_parts_mut(buffers, 2 * buffer_bytes) };
    let (inward, outward) = buffers.split_at_mut(buffer_bytes);
    let mut tcp = tcp::Socket::new(
        tcp::SocketBuffer::new(inward),
        tcp::SocketBuffer::new(outward),
    );
    let local = (key.local.get(), key.local_tcp_port);
    if dials {
        let remote = (key.remote.get(), key.remote_tcp_port);
        let context = interface.ip.interface.context();
        tcp.connect(context, remote, local).ok()?;
    } else {
        tcp.listen(local).ok()?;
    }
    tcp.set_nagle_enabled(false);
    tcp.set_ack_delay(None);
    tcp.set_congestion_control(tcp::CongestionControl::Reno);
    tcp.set_keep_alive(Some(PROBE_INTERVAL));
    tcp.set_timeout(Some(SILENCE_LIMIT));
    let mut set = SocketSet::new(Vec::with_capacity(1));
    Some(Box::new(Socket {
        handle: set.add(tcp),
        set,
        broken: false,
    }))
}

extern "C" fn input(
    interface: &mut Interface,
    socket: Option<&mut Socket>,
    packet: *const u8,
    bytes: usize,
    outlet: *mut Outlet,
) {
    let packet = Some(unsafe { slice::from_raw_parts(packet, bytes) });
    drive(
        interface,
        socket,
        packet,
        outlet,
        |own, now, device, set| own.poll_ingress_single(now, device, set),
    );
}

extern "C" fn output(
    interface: &mut Interface,
    socket: Option<&mut Socket>,
    to: *mut Outlet,
) -> u64 {
    let due = drive(interface, socket, None, to, |own, now, device, set| {
        // Asking first, because smoltcp forgets a fast retransmission that finds no room.
        while device.has_room() && own.poll_egress(now, device, set) != PollResult::None {}
        own.poll_at(now, set)
    });
    let due = due.flatten();
    due.map_or(u64::MAX, |at| at.total_micros() as u64 * NS_PER_TICK)
}

extern "C" fn status(socket: &mut Socket) -> Status {
    let broken = socket.broken;
    let tcp = socket.tcp();
    let phase = match tcp.state() {
        _ if broken => Phase::Closed,
        State::Closed | State::Listen => Phase::Closed,
        State::SynSent | State::SynReceived => Phase::Opening,
        State::Established | State::FinWait1 | State::FinWait2 => Phase::Open,
        State::CloseWait | State::Closing | State::LastAck | State::TimeWait => Phase::PeerClosed,
    };
    Status {
        phase,
        readable_bytes: tcp.recv_queue() as u32,
        room_bytes: (tcp.send_capacity() - tcp.send_queue()) as u32,
    }
}

fn transfer(pieces: *const Piece, count: u32, mut each: impl FnMut(&Piece) -> usize) -> usize {
    let mut total_bytes = 0;
    let pieces = unsafe { slice::from_raw_parts(pieces, count as usize) };
    for piece in pieces.iter().filter(|piece| piece.1 > 0) {
        let moved_bytes = each(piece);
        total_bytes += moved_bytes;
        if moved_bytes < piece.1 {
            break;
        }
    }
    total_bytes
}

extern "C" fn write(socket: &mut Socket, pieces: *const Piece, count: u32) -> usize {
    let tcp = socket.tcp();
    transfer(pieces, count, |piece| {
        let bytes = unsafe { slice::from_raw_parts(piece.0, piece.1) };
        tcp.send_slice(bytes).unwrap_or(0)
    })
}

extern "C" fn read(socket: &mut Socket, pieces: *const Piece, count: u32) -> usize {
    let tcp = socket.tcp();
    transfer(pieces, count, |piece| {
        let room = unsafe { slice::from_raw_parts_mut(piece.0, piece.1) };
        tcp.recv_slice(room).unwrap_or(0)
    })
}

extern "C" fn close(socket: &mut Socket, reset: bool) {
    match socket.tcp().state() {
        State::TimeWait | State::LastAck => {}
        _ if reset => socket.tcp().abort(),
        _ => socket.tcp().close(),
    }
}

#[repr(C)]
struct Exports(
    u64,
    extern "C" fn(&Settings) -> Option<Box<Interface>>,
    extern "C" fn(Option<Box<Interface>>),
    extern "C" fn(&mut Interface, &FlowKey, bool, *mut u8, usize) -> Option<Box<Socket>>,
    extern "C" fn(Option<Box<Socket>>),
    extern "C" fn(&mut Interface, Option<&mut Socket>, *const u8, usize, *mut Outlet),
    extern "C" fn(&mut Interface, Option<&mut Socket>, *mut Outlet) -> u64,
    extern "C" fn(&mut Socket) -> Status,
    extern "C" fn(&mut Socket, *const Piece, u32) -> usize,
    extern "C" fn(&mut Socket, *const Piece, u32) -> usize,
    extern "C" fn(&mut Socket, bool),
);

#[unsafe(export_name = "laneway_smoltcp")]
static EXPORTS: Exports = Exports(
    1,
    interface_create,
    destroy,
    socket_create,
    destroy,
    input,
    output,
    status,
    write,
    read,
    close,
);
