//! Doubling delays with jitter, so that pods that lost one controller do not all return at once.

use std::time::Duration;

const FIRST_DELAY: Duration = Duration::from_millis(200);
const LONGEST_DELAY: Duration = Duration::from_secs(8);

#[derive(Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    pub async fn wait(&mut self) {
        let ceiling = LONGEST_DELAY.min(FIRST_DELAY * (1 << self.failures.min(8)));
        self.failures += 1;
        tokio::time::sleep(ceiling.mul_f64(0.25 + 0.75 * fastrand::f64())).await;
    }
}
