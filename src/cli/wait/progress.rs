//! What a waiting person or pipeline is shown.

use std::io::Write;

use crate::api::VersionStatus;
use crate::cli::terminal::{is_screen, printable};
use crate::revision::one_line;

const BAR: usize = 20;

/// A bar on a terminal, and a line for each change anywhere else.
#[derive(Default)]
pub struct Progress {
    pub said: String,
}

impl Progress {
    pub fn show(&mut self, version: Option<&VersionStatus>, message: &str) {
        let count = |number: i32| usize::try_from(number).unwrap_or(0);
        let (done, all) = version.map_or((0, 0), |it| (count(it.updated_replicas), count(it.replicas)));
        let said = printable(&if all > 0 { format!("{done}/{all} pods: {message}") } else { message.to_owned() });
        if is_screen(&std::io::stderr()) {
            let full = (BAR * done).checked_div(all).unwrap_or(0).min(BAR);
            // With wrapping off, a long message cannot push the bar onto another line.
            let (bar, text) = ("#".repeat(full), one_line(&said, 200));
            write!(std::io::stderr(), "\r\x1b[K\x1b[?7l[{bar:-<BAR$}] {text}\x1b[?7h").ok();
        } else if said != self.said {
            writeln!(std::io::stderr(), "{said}").ok();
        }
        self.said = said;
    }

    pub fn clear(&self) {
        if is_screen(&std::io::stderr()) {
            write!(std::io::stderr(), "\r\x1b[K").ok();
        }
    }
}
