//! Seeded mutation tests for readers. `VBAKE_FUZZ_SECONDS` lengthens them.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use fastrand::Rng;

/// Far above what any small input takes, even on a crowded machine.
const HANG: Duration = Duration::from_secs(60);

/// Runs `round` with seed after seed, at least `least` times. It says whether its input was
/// accepted, and the result is how many were refused and how many accepted.
pub fn rounds(least: u64, round: impl Fn(&mut Rng) -> bool) -> [u64; 2] {
    let seconds = std::env::var("VBAKE_FUZZ_SECONDS").map_or(0, |text| text.parse().unwrap());
    let end = Instant::now() + Duration::from_secs(seconds);
    let mut outcomes = [0; 2];
    for seed in (0..).take_while(|&seed| seed < least || Instant::now() < end) {
        let start = Instant::now();
        let accepted = catch_unwind(AssertUnwindSafe(|| round(&mut Rng::with_seed(seed))));
        outcomes[usize::from(accepted.unwrap_or_else(|_| panic!("seed {seed} panics")))] += 1;
        assert!(start.elapsed() < HANG, "seed {seed} hangs");
    }
    #[expect(clippy::print_stderr, reason = "a long run should say how far it got")]
    {
        eprintln!("refused {}, accepted {}", outcomes[0], outcomes[1]);
    }
    outcomes
}

/// Gives `read` files that are mutations of the binary `samples`. A reader which refuses
/// everything at the door does not pass.
pub fn run(samples: &[Vec<u8>], read: impl Fn(&File) -> bool) {
    let file = tempfile::tempfile().unwrap();
    let outcomes = rounds(1500, |rng| {
        let mut bytes = samples[rng.usize(..samples.len())].clone();
        (0..rng.usize(1..6)).for_each(|_| mutate(rng, &mut bytes));
        file.write_all_at(&bytes, 0).and_then(|()| file.set_len(bytes.len() as u64)).unwrap();
        read(&file)
    });
    assert!(outcomes.iter().all(|&count| count > 0), "{outcomes:?}");
}

fn mutate(rng: &mut Rng, bytes: &mut Vec<u8>) {
    let len = bytes.len();
    if len < 16 {
        return;
    }
    // Headers and directories lie at the two ends.
    let at = match rng.u8(..4) {
        0 => rng.usize(..len.min(1024)),
        1 => len - 1 - rng.usize(..len.min(2048)),
        _ => rng.usize(..len),
    };
    let edges = [0, 1, 0xffff, 1 << 31, u32::MAX.into(), 1 << 63, u64::MAX, len as u64];
    let value = edges[rng.usize(..edges.len())].wrapping_sub(rng.u64(..2) * rng.u64(..64));
    let width = 1 << rng.u8(..4);
    match rng.u8(..32) {
        0 => bytes.truncate(at),
        1 => drop(bytes.drain(at..len.min(at + rng.usize(..64)))),
        2..8 => {
            let from = rng.usize(..len - width);
            bytes.copy_within(from..from + width, at.min(len - width));
        }
        8..16 => bytes[at] ^= 1 << rng.u8(..8),
        _ => {
            let at = (at - at % width).min(len - width);
            bytes[at..at + width].copy_from_slice(&value.to_le_bytes()[..width]);
        }
    }
}
