//! A bar on a terminal, and occasional log lines elsewhere.

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

use indicatif::{HumanBytes, MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use tracing::info;

const LOG_INTERVAL: Duration = Duration::from_secs(10);
const TEMPLATE: &str = "{msg} {wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left";

/// Shared, as several models can download at once.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub struct Progress {
    bar: ProgressBar,
    size: u64,
    logged: Instant,
}

impl Progress {
    pub fn start(name: &str, size: u64, done: u64) -> Self {
        let name = name.escape_debug().to_string();
        let resuming = if done > 0 { format!(", resuming after {}", HumanBytes(done)) } else { String::new() };
        BARS.suspend(|| info!("downloading {name} ({}{resuming})", HumanBytes(size)));

        let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid");
        let bar = BARS.add(ProgressBar::new(size).with_position(done).with_finish(ProgressFinish::AndClear));
        bar.reset_eta();
        Self { bar: bar.with_style(style).with_message(name), size, logged: Instant::now() }
    }

    pub fn reach(&mut self, done: u64) {
        self.bar.set_position(done);
        if self.bar.is_hidden() && self.logged.elapsed() >= LOG_INTERVAL {
            info!("downloading {}: {} of {}", self.bar.message(), HumanBytes(done), HumanBytes(self.size));
            self.logged = Instant::now();
        }
    }
}
