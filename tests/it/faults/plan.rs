//! What the seed decides: which faults strike, and when.

use std::io::Read;
use std::time::Duration;

const QUERIES_PER_FAULT: usize = 6;
const FEWEST_OF_A_KIND: usize = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillCli,
    KillController,
    KillContainer,
    DeletePod,
    CutModelStream,
    CutExec,
    CutClient,
    StopStore,
    FillDisk,
}

pub struct Strike {
    /// How many steps the model has been asked for by then. Unlike a time, that suits a machine of any speed.
    pub progress: usize,
    pub fault: Fault,
}

pub struct Dice(blake3::OutputReader);

impl Dice {
    pub fn new(seed: usize, scenario: &str) -> Self {
        Self(blake3::Hasher::new().update(format!("{seed} {scenario}").as_bytes()).finalize_xof())
    }

    pub fn below(&mut self, limit: usize) -> usize {
        let mut bytes = [0; 4];
        self.0.read_exact(&mut bytes).unwrap();
        u32::from_le_bytes(bytes) as usize % limit
    }

    /// Moves the next event to a random moment. Nothing relies on how much happens meanwhile.
    pub fn pause(&mut self, most_milliseconds: usize) {
        std::thread::sleep(Duration::from_millis(self.below(most_milliseconds) as u64));
    }

    /// In order, and spread over all `steps` of so many queries.
    pub fn strikes(&mut self, faults: &[Fault], queries: usize, steps: usize) -> Vec<Strike> {
        let count = (queries / QUERIES_PER_FAULT).max(FEWEST_OF_A_KIND * faults.len());
        let faults = faults.iter().cycle().take(count);
        let mut strikes: Vec<_> = faults.map(|&fault| Strike { progress: 1 + self.below(steps), fault }).collect();
        strikes.sort_by_key(|strike| strike.progress);
        strikes
    }
}

pub fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}
