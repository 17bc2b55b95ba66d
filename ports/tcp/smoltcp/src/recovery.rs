//! Loss recovery with SACK, as a layer that sees each packet on its way to or from smoltcp.
//!
//! smoltcp still sends all new data, and keeps the windows and the state of the connection. The
//! layer resends what the scoreboard finds lost. smoltcp would take each duplicate ACK for a sign
//! of loss, so it is shown none but those that the layer makes, once a loss is certain.

use std::ops::Range;
use std::slice;

use smoltcp::socket::tcp::{self, State};
use smoltcp::wire::{IpEndpoint, TCP_HEADER_LEN, TcpSeqNumber as Sequence};

use crate::packet::{self, Heading, Tcp};
use crate::receipts::{self, Blocks, Receipts};
use crate::scoreboard::{DUPLICATE_THRESHOLD, Scoreboard};

const LEAST_SEGMENT_BYTES: usize = 48; // as in smoltcp

/// From a loss until all that had been sent by then is acknowledged. The window is cut once in it.
struct Episode {
    range: Range<Sequence>,
    shown_count: u32,
}

pub struct Recovery {
    board: Scoreboard,
    receipts: Receipts,
    outward: Heading,
    inward: Heading,
    has_sack: bool,
    is_open: bool,
    episode: Option<Episode>,
    /// The sequence number of an ACK that was put off, so that one answers a whole burst.
    owed: Option<Sequence>,
    /// smoltcp answers three duplicate ACKs by resending its first segment, lost or not.
    pub has_misled: bool,

    /// smoltcp's ring of unacknowledged bytes, and where in it and in the stream they end.
    ring: *const [u8],
    written_offset: usize,
    written: Sequence,
    /// How far the user has read.
    read: Sequence,
}

impl Recovery {
    pub fn new(local: IpEndpoint, remote: IpEndpoint, ring: *const [u8]) -> Recovery {
        let heading = |from, to| Heading {
            from,
            to,
            awaited: Sequence(0),
            window: 0,
        };
        Recovery {
            board: Scoreboard::default(),
            receipts: Receipts::default(),
            outward: heading(local, remote),
            inward: heading(remote, local),
            has_sack: false,
            is_open: false,
            episode: None,
            owed: None,
            has_misled: false,
            ring,
            written_offset: 0,
            written: Sequence(0),
            read: Sequence(0),
        }
    }

    pub fn note_written(&mut self, place: &[u8]) {
        self.written_offset = place.as_ptr_range().end.addr() - self.ring.addr();
        self.written += place.len();
    }

    pub fn note_read(&mut self, bytes: usize) {
        self.read += bytes;
    }

    fn awaited(&self, socket: &tcp::Socket) -> Sequence {
        self.read + socket.recv_queue()
    }

    fn is_near(&self, one: Sequence, other: Sequence) -> bool {
        one.0.wrapping_sub(other.0).unsigned_abs() as usize <= self.ring.len()
    }

    fn hear_handshake(&mut self, socket: &tcp::Socket, tcp: &Tcp, room_bytes: usize) {
        if tcp.syn() && socket.state() != State::SynReceived {
            let options = packet::options_of(tcp);
            let offered_bytes = usize::from(options.segment_bytes).max(LEAST_SEGMENT_BYTES);
            self.board.segment_bytes = offered_bytes.min(room_bytes);
            self.has_sack = options.allows_sack;
            self.read = tcp.seq_number() + 1;
        }
        // The last of these is the one that smoltcp took for the end of the handshake.
        self.written = tcp.ack_number();
        self.board.start_at(self.written);
        self.inward.window = tcp.window_len();
    }

    /// Before smoltcp has the packet, which may be changed. False withholds it. The blocks are for
    /// `heard`, because the ACK beside them counts first.
    pub fn hear(&mut self, socket: &tcp::Socket, packet: &mut [u8], mtu: usize) -> (bool, Blocks) {
        let room_bytes = mtu - packet::ip_header_bytes(packet) - TCP_HEADER_LEN;
        let Some(mut tcp) = packet::tcp_of(packet) else {
            return (false, [None; 3]);
        };
        if !self.is_open {
            self.hear_handshake(socket, &tcp, room_bytes);
            return (true, [None; 3]);
        }
        let (start, ack, awaited) = (tcp.seq_number(), tcp.ack_number(), self.awaited(socket));
        let acknowledged = self.board.acknowledged;
        let plausible = self.is_near(start, awaited) && self.is_near(ack, acknowledged);
        if !plausible || !tcp.ack() || tcp.syn() || tcp.rst() {
            return (true, [None; 3]);
        }
        // smoltcp drops a whole segment that has been overtaken by a later ACK.
        if ack < acknowledged && !packet::is_bare_ack(&tcp) {
            tcp.set_ack_number(acknowledged);
            tcp.set_window_len(self.inward.window);
        }
        let same_window = tcp.window_len() == self.inward.window;
        if ack >= acknowledged {
            self.inward.window = tcp.window_len();
        }
        if !self.has_sack {
            return (true, [None; 3]);
        }
        // A single byte is a probe.
        if let bytes @ 2.. = packet::payload_bytes(&tcp) {
            self.receipts.note_arrival((start, start + bytes), awaited);
        }
        let mut blocks = packet::options_of(&tcp).blocks;
        if let Some(first) = blocks[0]
            && (first.1 <= ack || blocks[1].is_some_and(|next| receipts::contains(next, first)))
        {
            self.board.note_duplicate();
            blocks[0] = None;
        }
        let repeats = ack == acknowledged && ack < self.board.sent && same_window;
        let is_duplicate = repeats && start >= awaited && packet::is_bare_ack(&tcp);
        (!is_duplicate, blocks)
    }

    pub fn heard(&mut self, socket: &tcp::Socket, blocks: Blocks, now_ns: u64) {
        self.is_open |= socket.may_send();
        if !self.is_open {
            return;
        }
        let acknowledged = self.written - socket.send_queue();
        if acknowledged != self.board.acknowledged {
            self.board.note_acknowledged(acknowledged, now_ns);
            self.episode.take_if(|e| e.range.end <= acknowledged);
        }
        for (start, end) in blocks.into_iter().flatten() {
            self.board.note_held(start..end, now_ns);
        }
    }

    /// For a packet of smoltcp's, at the start of `room`. Returns its length now, or 0 to drop it.
    pub fn pass(&mut self, room: &mut [u8], bytes: usize, now_ns: u64) -> usize {
        let Some(tcp) = packet::tcp_of(&mut room[..bytes]) else {
            return bytes;
        };
        let (awaited, window) = (tcp.ack_number(), tcp.window_len());
        let told = self.outward.awaited;
        let brings_news = (awaited, window) != (told, self.outward.window);
        (self.outward.awaited, self.outward.window) = (awaited, window);
        let range = tcp.seq_number()..tcp.seq_number() + packet::payload_bytes(&tcp);
        if !self.is_open || tcp.rst() {
            return bytes;
        }
        if packet::is_bare_ack(&tcp) {
            let newest = packet::options_of(&tcp).blocks[0];
            let can_wait = awaited == told && self.receipts.is_routine(newest);
            self.receipts.note_answer(awaited, newest);
            self.owed = can_wait.then_some(range.start);
            if can_wait {
                return 0;
            }
            let rewrite = |blocks| self.outward.write(room, range.start, &[], blocks);
            return self.receipts.take_blocks().map_or(bytes, rewrite);
        }
        let repeats = range.end <= self.board.sent && !tcp.fin();
        if self.has_misled && repeats && !brings_news && !self.board.first_is_lost() {
            return 0;
        }
        // Probes of an idle peer, and of a closed window, are smoltcp's to repeat.
        if range.end > self.board.acknowledged.max(range.start) && self.inward.window > 0 {
            self.board.note_sent(range, now_ns);
        }
        bytes
    }

    pub fn owes_ack(&self) -> bool {
        self.owed.is_some()
    }

    pub fn write_owed_ack(&mut self, room: &mut [u8]) -> Option<usize> {
        let (start, blocks) = (self.owed.take()?, self.receipts.take_blocks()?);
        Some(self.outward.write(room, start, &[], blocks))
    }

    pub fn is_sending(&self, socket: &tcp::Socket) -> bool {
        self.is_open && socket.is_active() && socket.send_queue() > 0
    }

    /// How many duplicate ACKs smoltcp should see now: three cut its window, and each further one
    /// lets it replace a segment that has left the network.
    pub fn take_duplicate_count(&mut self, now_ns: u64) -> u32 {
        self.board.judge(now_ns);
        if self.episode.is_none() && self.has_sack && self.board.has_losses() {
            self.episode = Some(Episode {
                range: self.board.acknowledged..self.board.sent,
                shown_count: 0,
            });
        }
        match &mut self.episode {
            // smoltcp leaves its recovery at the first new ACK, and more would cut it again.
            Some(episode) if episode.range.start == self.board.acknowledged => {
                let due_count = self.board.held_count.max(DUPLICATE_THRESHOLD);
                let count = due_count.saturating_sub(episode.shown_count);
                episode.shown_count += count;
                count
            }
            _ => 0,
        }
    }

    pub fn write_duplicate_ack(&mut self, socket: &tcp::Socket, room: &mut [u8]) -> usize {
        self.has_misled = true;
        self.inward.awaited = self.board.acknowledged;
        (self.inward).write(room, self.awaited(socket), &[], [None; 3])
    }

    /// Writes one segment that must go again, and returns its packet's length.
    pub fn write_repair(&mut self, room: &mut [u8], now_ns: u64) -> Option<usize> {
        let range = self.board.take_repair(now_ns)?;
        self.board.note_sent(range.clone(), now_ns);
        let ring = unsafe { slice::from_raw_parts(self.ring.cast::<u8>(), self.ring.len()) };
        let offset = (self.written_offset + ring.len() - (self.written - range.start)) % ring.len();
        let bytes = range.end - range.start;
        let payload = match ring.get(offset..offset + bytes) {
            Some(whole) => whole,
            None => &[&ring[offset..], &ring[..offset + bytes - ring.len()]].concat(),
        };
        Some(self.outward.write(room, range.start, payload, [None; 3]))
    }

    pub fn due_ns(&self) -> u64 {
        self.board.due_ns()
    }
}
