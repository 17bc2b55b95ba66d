//! Loads vhost-user disks through libblkio, from one thread, for benchmarks and tests.
//!
//! Usage: `poll` or `sleep`, WARMUP_S, SECONDS, then for each client SOCKET IO_BYTES READ_PERCENT DEPTH. It prints a
//! line of JSON for each. A write starts with its own offset, plus one.

use std::error::Error;
use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

use blkio::{Blkio, Blkioq, Completion, ReqFlags};

type Outcome<T> = Result<T, Box<dyn Error>>;

/// In completions. Beside others a turn is short, so that a quiet client is soon looked at again.
const SHARED_TURN: usize = 4;
const WHOLE_TURN: usize = 128;

struct Client {
    queue: Blkioq,
    _device: Blkio,
    buffers: usize,
    io_bytes: usize,
    read_percent: u64,
    depth: usize,
    sleeps: bool,
    turn: usize,
    place_count: u64,
    random: u64,
    sent: Instant,
    done_count: u64,
    latencies_ns: Vec<u64>,
}

impl Client {
    fn connect(words: &[String], seed: u64, sleeps: bool, turn: usize) -> Outcome<Self> {
        let (io_bytes, depth): (usize, usize) = (words[1].parse()?, words[3].parse()?);
        let mut device = Blkio::new("virtio-blk-vhost-user")?;
        device.set_str("path", &words[0])?;
        device.connect()?;
        // Each request takes three descriptors.
        device.set_i32(
            "queue-size",
            (4 * depth).next_power_of_two().max(128).try_into()?,
        )?;
        let mut queue = device.start()?.queues.remove(0);
        queue.set_completion_fd_enabled(sleeps);
        let region = device.alloc_mem_region(io_bytes * depth)?;
        device.map_mem_region(&region)?;
        Ok(Self {
            queue,
            place_count: device.get_u64("capacity")? / io_bytes as u64,
            _device: device,
            buffers: region.addr,
            io_bytes,
            read_percent: words[2].parse()?,
            depth,
            sleeps,
            turn,
            random: seed.wrapping_mul(0x9E37_79B9_7F4A_7C15),
            sent: Instant::now(),
            done_count: 0,
            latencies_ns: Vec::new(),
        })
    }

    fn send(&mut self, slot: usize) {
        self.random ^= self.random << 13;
        self.random ^= self.random >> 7;
        self.random ^= self.random << 17;
        let offset = (self.random >> 16) % self.place_count * self.io_bytes as u64;
        let buffer = (self.buffers + slot * self.io_bytes) as *mut u8;
        if self.random % 100 < self.read_percent {
            self.queue
                .read(offset, buffer, self.io_bytes, slot, ReqFlags::empty());
        } else {
            // SAFETY: the buffer is within our region, and no request is using it.
            unsafe { buffer.cast::<u64>().write(offset + 1) };
            self.queue
                .write(offset, buffer, self.io_bytes, slot, ReqFlags::empty());
        }
        if self.depth == 1 {
            self.sent = Instant::now();
        }
    }

    /// Returns how many finished. With `goes_on`, each is followed by another.
    fn turn(&mut self, goes_on: bool) -> Outcome<usize> {
        let mut completions = [const { MaybeUninit::<Completion>::uninit() }; WHOLE_TURN];
        let count = self.queue.do_io(
            &mut completions[..self.turn],
            self.sleeps.into(),
            None,
            None,
        )?;
        for completion in &completions[..count] {
            // SAFETY: do_io has filled in that many.
            let completion = unsafe { completion.assume_init_ref() };
            if completion.ret != 0 {
                return Err(std::io::Error::from_raw_os_error(-completion.ret).into());
            }
            if self.depth == 1 {
                self.latencies_ns
                    .push(self.sent.elapsed().as_nanos().try_into()?);
            }
            if goes_on {
                self.send(completion.user_data);
            }
        }
        self.queue.do_io(&mut [], 0, None, None)?;
        self.done_count += count as u64;
        Ok(count)
    }

    fn report(&mut self, seconds: f64) {
        self.latencies_ns.sort_unstable();
        let p99_ns = self
            .latencies_ns
            .get(self.latencies_ns.len() * 99 / 100)
            .unwrap_or(&0);
        let iops = self.done_count as f64 / seconds;
        println!(
            r#"{{"iops": {iops}, "p99_us": {}}}"#,
            *p99_ns as f64 / 1000.0
        );
    }
}

/// Returns how long it really took, in seconds.
fn run(clients: &mut [Client], seconds: f64) -> Outcome<f64> {
    let (mut quiet, mut busy): (Vec<_>, Vec<_>) =
        clients.iter_mut().partition(|each| each.depth == 1);
    let began = Instant::now();
    while began.elapsed() < Duration::from_secs_f64(seconds) {
        for turn in 0..16 * busy.len().max(1) {
            for client in &mut quiet {
                client.turn(true)?;
            }
            if let Some(place) = turn.checked_rem(busy.len()) {
                busy[place].turn(true)?;
            }
        }
    }
    Ok(began.elapsed().as_secs_f64())
}

fn main() -> Outcome<()> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let [manner, warmup_s, seconds, described @ ..] = &words[..] else {
        return Err("this program is run by `laneway bench`".into());
    };
    let turn = if described.len() > 4 {
        SHARED_TURN
    } else {
        WHOLE_TURN
    };
    let each_client = described.chunks_exact(4).zip(1..);
    let mut clients = each_client
        .map(|(words, seed)| Client::connect(words, seed, manner == "sleep", turn))
        .collect::<Outcome<Vec<_>>>()?;
    for client in &mut clients {
        (0..client.depth).for_each(|slot| client.send(slot));
    }
    run(&mut clients, warmup_s.parse()?)?;
    for client in &mut clients {
        client.done_count = 0;
        client.latencies_ns.clear();
    }
    let took_s = run(&mut clients, seconds.parse()?)?;
    for client in &mut clients {
        client.report(took_s);
        let mut left_count = client.depth;
        while left_count > 0 {
            left_count -= client.turn(false)?;
        }
    }
    Ok(())
}
