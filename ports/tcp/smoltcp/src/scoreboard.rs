//! What became of each segment that a flow has sent, and when one must go again.
//!
//! Loss is judged by time, and a silent tail is probed, as in RFC 8985. Time comes as an argument.

use std::collections::VecDeque;
use std::ops::Range;

use smoltcp::wire::TcpSeqNumber as Sequence;

/// A peer that forces tiny segments must not make each of its ACKs a long search.
const MAX_SEGMENTS: usize = 1024;
const MAX_BURST_SEGMENTS: u32 = 16;
/// Without reordering on the path, so many later segments prove a loss.
pub const DUPLICATE_THRESHOLD: u32 = 3;
/// Longer than Linux delays an ACK. A flow that has lost segments lately does not wait for that.
const PATIENT_MARGIN_NS: u64 = 50_000_000;
const EAGER_MARGIN_NS: u64 = 100_000;
const LOSS_HALF_LIFE_NS: u64 = 4_000_000_000;
/// From here on, smoltcp's own timeout sends everything again.
const LONGEST_PROBE_NS: u64 = 1_000_000_000;

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    InFlight,
    Delivered,
    Lost,
}

#[derive(Clone, Copy)]
struct Segment {
    end: Sequence,
    sent_ns: u64,
    fate: Fate,
    resent: bool,
}

impl Segment {
    fn left_before(&self, other: &Segment) -> bool {
        self.sent_ns < other.sent_ns || (self.sent_ns == other.sent_ns && self.end < other.end)
    }
}

#[derive(Default)]
pub struct Scoreboard {
    segments: VecDeque<Segment>,
    pub acknowledged: Sequence,
    pub sent: Sequence,
    pub segment_bytes: usize,
    /// Of the segments that the peer holds beyond a gap.
    pub held_count: u32,
    lost_count: u32,
    /// Each delivery pays for two repairs, so a lost window comes back as in slow start.
    repair_credit: u32,

    smoothed_rtt_ns: u64,
    least_rtt_ns: u64,
    /// The last to leave of those that have arrived, and its round trip.
    newest: Option<(Segment, u64)>,
    is_in_doubt: bool,
    doubt_ends_ns: Option<u64>,
    /// How long a segment may be overtaken, in quarters of the least round trip.
    reordering_steps: u64,

    quiet_since_ns: u64,
    probe_count: u32,
    recent_losses: u32,
    losses_halved_ns: u64,
}

impl Scoreboard {
    pub fn start_at(&mut self, first: Sequence) {
        (self.acknowledged, self.sent) = (first, first);
    }

    fn range_of(&self, index: usize) -> Range<Sequence> {
        let previous = index.checked_sub(1).map(|i| self.segments[i].end);
        previous.unwrap_or(self.acknowledged)..self.segments[index].end
    }

    /// What does not fit is taken up when there is room.
    fn track(&mut self, now_ns: u64) {
        let mut end = self.segments.back().map_or(self.acknowledged, |s| s.end);
        while end < self.sent && self.segments.len() < MAX_SEGMENTS {
            end += self.segment_bytes.min(self.sent - end);
            self.segments.push_back(Segment {
                end,
                sent_ns: now_ns,
                fate: Fate::InFlight,
                resent: false,
            });
        }
    }

    fn set_fate(&mut self, index: usize, fate: Fate) {
        let old = std::mem::replace(&mut self.segments[index].fate, fate);
        self.held_count += u32::from(fate == Fate::Delivered);
        self.held_count -= u32::from(old == Fate::Delivered);
        self.lost_count += u32::from(fate == Fate::Lost);
        self.lost_count -= u32::from(old == Fate::Lost);
    }

    pub fn note_sent(&mut self, range: Range<Sequence>, now_ns: u64) {
        self.quiet_since_ns = now_ns;
        if range.start < self.sent {
            let first = self.segments.partition_point(|s| s.end <= range.start);
            for index in first..self.segments.partition_point(|s| s.end <= range.end) {
                self.set_fate(index, Fate::InFlight);
                self.segments[index].sent_ns = now_ns;
                self.segments[index].resent = true;
            }
            self.recent_losses = self.recent_losses.saturating_add(1);
        }
        self.sent = self.sent.max(range.end);
        self.track(now_ns);
    }

    fn deliver(&mut self, index: usize, now_ns: u64) {
        let segment = self.segments[index];
        if segment.fate == Fate::Delivered {
            return;
        }
        self.set_fate(index, Fate::Delivered);
        self.repair_credit = MAX_BURST_SEGMENTS.min(self.repair_credit + 2);
        self.quiet_since_ns = now_ns;
        let mut rtt_ns = now_ns.saturating_sub(segment.sent_ns).max(1);
        if segment.resent {
            // The answer may be to the first copy.
            if rtt_ns < self.least_rtt_ns {
                return;
            }
            rtt_ns = rtt_ns.max(self.smoothed_rtt_ns);
            self.is_in_doubt = true;
        } else {
            if self.least_rtt_ns == 0 {
                (self.least_rtt_ns, self.smoothed_rtt_ns) = (rtt_ns, rtt_ns);
            }
            self.least_rtt_ns = self.least_rtt_ns.min(rtt_ns);
            self.smoothed_rtt_ns = (7 * self.smoothed_rtt_ns + rtt_ns) / 8;
            self.probe_count = 0;
        }
        match self.newest {
            Some((newest, _)) if segment.left_before(&newest) => {
                let overtaken = !segment.resent && !newest.resent;
                self.reordering_steps = self.reordering_steps.max(overtaken.into());
            }
            _ => self.newest = Some((segment, rtt_ns)),
        }
    }

    pub fn note_acknowledged(&mut self, end: Sequence, now_ns: u64) {
        while self.segments.front().is_some_and(|first| first.end <= end) {
            self.deliver(0, now_ns);
            self.segments.pop_front();
            self.held_count -= 1;
        }
        self.acknowledged = end;
        self.sent = self.sent.max(end);
        self.track(now_ns);
    }

    /// The range is the peer's word, and may be anything.
    pub fn note_held(&mut self, range: Range<Sequence>, now_ns: u64) {
        let in_flight = |edge| self.acknowledged < edge && edge <= self.sent;
        if !in_flight(range.start) || !in_flight(range.end) {
            return;
        }
        let first = self.segments.partition_point(|s| s.end <= range.start);
        for index in first..self.segments.partition_point(|s| s.end <= range.end) {
            if range.start <= self.range_of(index).start {
                self.deliver(index, now_ns);
                self.is_in_doubt = true;
            }
        }
    }

    /// The peer got a segment twice, so it had not been lost.
    pub fn note_duplicate(&mut self) {
        self.recent_losses = self.recent_losses.saturating_sub(1);
        self.reordering_steps += u64::from(self.reordering_steps > 0);
    }

    pub fn judge(&mut self, now_ns: u64) {
        if now_ns >= self.losses_halved_ns + LOSS_HALF_LIFE_NS {
            let halvings = (now_ns - self.losses_halved_ns) / LOSS_HALF_LIFE_NS;
            self.recent_losses >>= halvings.min(31);
            self.reordering_steps >>= halvings.min(31);
            self.losses_halved_ns = now_ns;
        }
        let (true, Some((newest, rtt_ns))) = (self.is_in_doubt, self.newest) else {
            return;
        };
        let steps = (self.reordering_steps).max((self.held_count < DUPLICATE_THRESHOLD).into());
        let allowed_ns = rtt_ns + self.smoothed_rtt_ns.min(steps * self.least_rtt_ns / 4);
        self.doubt_ends_ns = None;
        for index in 0..self.segments.len() {
            let segment = self.segments[index];
            if segment.fate != Fate::InFlight || !segment.left_before(&newest) {
                continue;
            }
            let due_ns = segment.sent_ns + allowed_ns;
            if due_ns <= now_ns {
                self.set_fate(index, Fate::Lost);
            } else {
                self.doubt_ends_ns = Some(due_ns.min(self.doubt_ends_ns.unwrap_or(u64::MAX)));
            }
        }
        self.is_in_doubt = self.doubt_ends_ns.is_some();
    }

    pub fn has_losses(&self) -> bool {
        self.lost_count > 0
    }

    pub fn first_is_lost(&self) -> bool {
        self.segments.front().is_some_and(|s| s.fate == Fate::Lost)
    }

    fn probe_due_ns(&self) -> Option<u64> {
        let margin_ns = if self.recent_losses > 0 && self.least_rtt_ns > 0 {
            EAGER_MARGIN_NS
        } else {
            PATIENT_MARGIN_NS
        };
        let wait_ns = (2 * self.smoothed_rtt_ns + margin_ns) << self.probe_count;
        let worthwhile = !self.segments.is_empty() && wait_ns < LONGEST_PROBE_NS;
        worthwhile.then_some(self.quiet_since_ns + wait_ns)
    }

    /// The caller sends it now, and says so with `note_sent`.
    pub fn take_repair(&mut self, now_ns: u64) -> Option<Range<Sequence>> {
        let first_lost = || self.segments.iter().position(|s| s.fate == Fate::Lost);
        if self.has_losses() && self.repair_credit > 0 {
            let range = self.range_of(first_lost()?);
            self.repair_credit -= 1;
            return Some(range);
        }
        if self.probe_due_ns()? > now_ns {
            return None;
        }
        // The answer to the last one to leave shows what became of all before it.
        let segments = self.segments.iter().enumerate();
        let in_flight = segments.filter(|(_, s)| s.fate == Fate::InFlight);
        let last = in_flight.max_by_key(|(_, s)| s.sent_ns).map(|(i, _)| i);
        let range = self.range_of(first_lost().or(last).unwrap_or(0));
        self.probe_count += 1;
        Some(range)
    }

    pub fn due_ns(&self) -> u64 {
        if self.has_losses() && self.repair_credit > 0 {
            return 0;
        }
        let times = [self.probe_due_ns(), self.doubt_ends_ns];
        times.into_iter().flatten().min().unwrap_or(u64::MAX)
    }
}
