//! smoltcp behind the interface in ../smoltcp.h, which says what each function does.

mod device;
mod interface;
mod packet;
mod receipts;
mod recovery;
mod scoreboard;
mod socket;

use std::panic::{self, AssertUnwindSafe};
use std::slice;

use smoltcp::iface::SocketSet;
use smoltcp::socket::tcp::State;

use device::OutletHandle;
use interface::{Address, Interface, Settings};
use socket::Socket;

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

/// A packet that makes smoltcp panic ends its own connection, and no other.
fn contained<T>(work: impl FnOnce() -> T) -> Option<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).ok()
}

fn drive<T>(socket: &mut Socket, work: impl FnOnce(&mut Socket) -> T) -> Option<T> {
    if socket.is_broken {
        return None;
    }
    let result = contained(|| work(socket));
    socket.is_broken = result.is_none();
    result
}

extern "C" fn interface_create(settings: &Settings) -> Option<Box<Interface>> {
    panic::set_hook(Box::new(|_| {})); // a polling core does not log
    contained(|| Interface::new(settings).map(Box::new))?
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
    let local = (key.local.get(), key.local_tcp_port).into();
    let remote = (key.remote.get(), key.remote_tcp_port).into();
    Socket::new(local, remote, dials.then_some(&mut interface.ip), buffers).map(Box::new)
}

extern "C" fn input(
    interface: &mut Interface,
    socket: Option<&mut Socket>,
    packet: *mut u8,
    bytes: usize,
    outlet: OutletHandle,
) {
    let packet = unsafe { slice::from_raw_parts_mut(packet, bytes) };
    let layer = interface.layer_for(outlet);
    match socket {
        Some(socket) => drive(socket, |socket| socket.input(layer, packet, outlet)),
        None => contained(|| layer.receive(&mut SocketSet::new(&mut [][..]), None, packet, outlet)),
    };
}

extern "C" fn output(interface: &mut Interface, socket: &mut Socket, outlet: OutletHandle) -> u64 {
    let layer = interface.layer_for(outlet);
    drive(socket, |socket| socket.output(layer, outlet)).unwrap_or(u64::MAX)
}

extern "C" fn status(socket: &mut Socket) -> Status {
    let broken = socket.is_broken;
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
    transfer(pieces, count, |piece| {
        let bytes = unsafe { slice::from_raw_parts(piece.0, piece.1) };
        socket.write(bytes)
    })
}

extern "C" fn read(socket: &mut Socket, pieces: *const Piece, count: u32) -> usize {
    transfer(pieces, count, |piece| {
        let room = unsafe { slice::from_raw_parts_mut(piece.0, piece.1) };
        socket.read(room)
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
    extern "C" fn(&mut Interface, Option<&mut Socket>, *mut u8, usize, OutletHandle),
    extern "C" fn(&mut Interface, &mut Socket, OutletHandle) -> u64,
    extern "C" fn(&mut Socket) -> Status,
    extern "C" fn(&mut Socket, *const Piece, u32) -> usize,
    extern "C" fn(&mut Socket, *const Piece, u32) -> usize,
    extern "C" fn(&mut Socket, bool),
);

#[unsafe(export_name = "laneway_smoltcp")]
static EXPORTS: Exports = Exports(
    2,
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
