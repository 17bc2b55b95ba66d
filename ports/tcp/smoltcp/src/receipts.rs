//! The SACK blocks that a flow sends. smoltcp gives only one, and only in its first answer.
//!
//! Earlier blocks are repeated (RFC 2018), so that a lost ACK hides nothing. A segment that came
//! twice is reported (RFC 2883), so that the sender can tell reordering from loss.

use smoltcp::wire::TcpSeqNumber as Sequence;

pub type Block = (Sequence, Sequence);
pub type Blocks = [Option<Block>; 3];

#[derive(Default)]
pub struct Receipts {
    held: Blocks, // the newest first
    duplicate: Option<Block>,
}

pub fn contains(outer: Block, inner: Block) -> bool {
    outer.0 <= inner.0 && inner.1 <= outer.1
}

impl Receipts {
    pub fn note_arrival(&mut self, segment: Block, awaited: Sequence) {
        let mut held = self.held.into_iter().flatten();
        if segment.1 <= awaited || held.any(|block| contains(block, segment)) {
            self.duplicate = Some(segment);
        }
    }

    /// Whether an answer would only make the newest block longer.
    pub fn is_routine(&self, newest: Option<Block>) -> bool {
        let grows = |(new, old): (Block, Block)| new.0 == old.0 && new.1 > old.1;
        self.duplicate.is_none() && newest.zip(self.held[0]).is_some_and(grows)
    }

    pub fn note_answer(&mut self, awaited: Sequence, newest: Option<Block>) {
        let stands = |old: &Block| awaited < old.0 && !newest.is_some_and(|n| contains(n, *old));
        let older = self.held.into_iter().flatten().filter(stands);
        let mut blocks = newest.into_iter().chain(older);
        self.held = [blocks.next(), blocks.next(), blocks.next()];
    }

    /// None if there is nothing to report.
    pub fn take_blocks(&mut self) -> Option<Blocks> {
        match self.duplicate.take() {
            None => self.held[0].map(|_| self.held),
            first => Some([first, self.held[0], self.held[1]]),
        }
    }
}
