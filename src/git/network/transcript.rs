//! What git says during a fetch. Its traces are the only place where it shows the refs that a server listed, and the
//! status and headers of an HTTP answer.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::time::Duration;

use jiff::Timestamp;

use crate::git::refs::Refs;
use crate::git::symptom::{Symptom, Symptoms};

pub const TRACES: [(&str, &str); 5] = [
    ("GIT_TRACE_BARE", "1"),
    ("GIT_TRACE_PACKET", "1"),
    ("GIT_TRACE_CURL", "1"),
    ("GIT_TRACE_CURL_NO_DATA", "1"),
    ("GIT_TRACE_REDACT", "1"),
];
const MAX_LINE: u64 = 8 << 10;
const MAX_LINES: usize = 40;
/// A server may ask for any pause, and a mistake of its own must not stop fetches for good.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Transcript {
    pub refs: Refs,
    /// Whether the server answered in git's protocol.
    pub spoke_git: bool,
    /// The last one.
    pub head: Head,
    /// The fingerprint that an SSH server showed.
    pub host_key: Option<String>,
    /// The last of all that was no trace.
    pub lines: VecDeque<String>,
    /// What those lines show.
    symptoms: Symptoms,
}

/// The head of an HTTP answer.
#[derive(Default)]
pub struct Head {
    /// Zero if there was no answer.
    pub status: u16,
    pub location: Option<String>,
    pub retry_after: Option<Duration>,
}

impl Head {
    /// Takes a status line, which begins another answer, or a header.
    pub fn add(&mut self, line: &str) {
        if let Some(rest) = line.strip_prefix("HTTP/") {
            let status = rest.split_whitespace().nth(1).and_then(|code| code.parse().ok());
            *self = Self { status: status.unwrap_or_default(), ..Self::default() };
        } else if let Some((name, value)) = line.split_once(':') {
            match name.to_ascii_lowercase().as_str() {
                "location" => self.location = Some(value.trim().to_owned()),
                "retry-after" => self.retry_after = pause(value.trim(), Timestamp::now()),
                _ => {}
            }
        }
    }
}

/// From seconds or a date.
fn pause(text: &str, now: Timestamp) -> Option<Duration> {
    let until = || jiff::fmt::rfc2822::parse(text).ok()?.timestamp().duration_since(now).try_into().ok();
    text.parse().ok().map(Duration::from_secs).or_else(until).map(|pause| pause.min(LONGEST_PAUSE))
}

impl Transcript {
    /// Reads to the end, and keeps the refs that begin with one of `prefixes`. An old server lists all that it has.
    pub fn read(output: impl Read, prefixes: &[String]) -> io::Result<Self> {
        let (mut transcript, mut output, mut bytes) = (Self::default(), BufReader::new(output), Vec::new());
        while (&mut output).take(MAX_LINE).read_until(b'\n', &mut bytes)? > 0 {
            if bytes.last() != Some(&b'\n') {
                output.skip_until(b'\n')?;
            }
            transcript.add(String::from_utf8_lossy(&bytes).trim(), prefixes);
            bytes.clear();
        }
        transcript.symptoms = Symptoms::parse(&transcript.lines.make_contiguous().join("\n"));
        Ok(transcript)
    }

    fn add(&mut self, line: &str, prefixes: &[String]) {
        if let Some(packet) = line.strip_prefix("packet:") {
            if let Some((_, received)) = packet.trim_start().split_once(' ').filter(|(who, _)| who.ends_with('<')) {
                self.spoke_git = true;
                self.add_ref(received, prefixes);
            }
        } else if let Some(header) = line.strip_prefix("<= Recv header: ") {
            self.head.add(header);
        } else if let Some(key) = line.strip_prefix("debug1: Server host key: ") {
            self.host_key = key.split(' ').nth(1).map(str::to_owned);
        } else if !line.is_empty() && !["<= ", "=> ", "== ", "debug1: "].iter().any(|start| line.starts_with(start)) {
            if self.lines.len() == MAX_LINES {
                self.lines.pop_front();
            }
            self.lines.push_back(line.to_owned());
        }
    }

    /// `ID NAME`, then `peeled:ID` among its attributes or, before version 2 of the protocol, `ID NAME^{}`.
    fn add_ref(&mut self, packet: &str, prefixes: &[String]) -> Option<()> {
        let mut words = packet.split("\\0").next()?.split(' ');
        let (id, name) = (words.next().filter(|id| id.len() == 40)?, unescape(words.next()?)?);
        if prefixes.iter().any(|prefix| name.starts_with(prefix)) {
            match name.strip_suffix("^{}") {
                Some(tag) => self.refs.peel(tag, id),
                None => self.refs.add(&name, id, words.find_map(|word| word.strip_prefix("peeled:")).unwrap_or(id)),
            }
        }
        Some(())
    }

    pub fn shows(&self, symptom: Symptom) -> bool {
        self.symptoms.has(symptom)
    }
}

/// A byte beyond ASCII is in octal, with the ones of its sign where C's `char` has one. No spec can name a ref that is
/// not UTF-8.
fn unescape(text: &str) -> Option<String> {
    let mut parts = text.split('\\');
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (digits, rest) = part.strip_prefix("37777777").unwrap_or(part).split_at_checked(3)?;
        bytes.push(u16::from_str_radix(digits, 8).ok()?.to_le_bytes()[0]);
        bytes.extend(rest.as_bytes());
    }
    String::from_utf8(bytes).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_beyond_ascii_read_the_same_on_any_processor() {
        for text in [r"caf\303\2511", r"caf\37777777703\377777776511"] {
            assert_eq!(unescape(text).unwrap(), "café1");
        }
        assert_eq!([unescape(r"caf\351"), unescape(r"a\3")], [None, None]);
    }

    #[test]
    fn a_pause_is_seconds_or_a_date_and_has_a_limit() {
        let now = "2031-03-04T12:00:00Z".parse().unwrap();
        for (text, seconds) in [
            ("120", Some(120)),
            ("Tue, 04 Mar 2031 12:01:00 GMT", Some(60)),
            ("Tue, 04 Mar 2031 11:00:00 GMT", None),
            ("999999999999", Some(3600)),
            ("soon", None),
        ] {
            assert_eq!(pause(text, now), seconds.map(Duration::from_secs), "{text}");
        }
    }
}
