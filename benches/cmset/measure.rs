//! Clocks, counters and memory.

use std::collections::BTreeMap;
use std::fs::read_to_string;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use crate::support::Run;

const TIMEOUT: Duration = Duration::from_secs(300);
/// Enough to annotate 50,000 pods.
const LONGEST_WRITING: Duration = Duration::from_secs(900);
/// As many as the API server's own time is measured with.
const WRITERS: usize = 32;
/// So long without a write means that none is to come.
const QUIET: Duration = Duration::from_secs(2);

/// A program that runs until this is dropped.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[track_caller]
pub fn until(pause: Duration, mut is_reached: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !is_reached() {
        assert!(Instant::now() < deadline, "timed out");
        std::thread::sleep(pause);
    }
}

pub fn millis(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64() * 1e3
}

/// Polls one file at a time, which takes little from what is measured.
#[track_caller]
pub fn await_text(files: &[PathBuf], text: &str) {
    for file in files {
        until(Duration::from_micros(500), || read_to_string(file).is_ok_and(|found| found == text));
    }
}

pub fn in_parallel<T: Sync>(items: &[T], work: impl Fn(&T) + Sync) {
    std::thread::scope(|scope| {
        for writer in 0..WRITERS.min(items.len()) {
            let work = &work;
            scope.spawn(move || items.iter().skip(writer).step_by(WRITERS).for_each(work));
        }
    });
}

fn status_number(status: &str, field: &str) -> f64 {
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

fn of_each_thread(pid: u32, file: &str) -> Vec<String> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    threads.filter_map(|thread| read_to_string(thread.ok()?.path().join(file)).ok()).collect()
}

/// In MiB.
pub fn resident(pid: u32) -> f64 {
    status_number(&read_to_string(format!("/proc/{pid}/status")).unwrap(), "VmRSS") / 1024.0
}

/// In MiB. A child counts with what it does not share, since it runs the same program.
pub fn resident_with_children(pid: u32) -> f64 {
    let children = of_each_thread(pid, "children").join(" ");
    let statuses = children.split_whitespace().filter_map(|child| read_to_string(format!("/proc/{child}/status")).ok());
    resident(pid) + statuses.map(|status| status_number(&status, "RssAnon") / 1024.0).sum::<f64>()
}

/// Once the controller has had time to return what it has freed.
pub fn settled_resident(pid: u32) -> f64 {
    std::thread::sleep(Duration::from_secs(11));
    resident_with_children(pid)
}

/// By the id of each of its children, the most that this has had resident, in MiB.
pub fn peaks_of_children(pid: u32) -> BTreeMap<String, f64> {
    let peak = |child: &str| Some(status_number(&read_to_string(format!("/proc/{child}/status")).ok()?, "VmHWM"));
    let children = of_each_thread(pid, "children").join(" ");
    children.split_whitespace().filter_map(|child| Some((child.to_owned(), peak(child)? / 1024.0))).collect()
}

pub fn forget_peak(pid: u32) {
    std::fs::write(format!("/proc/{pid}/clear_refs"), "5").unwrap();
}

/// The most that the process has had resident, and what its children have now, in MiB.
pub fn peak_resident(pid: u32) -> f64 {
    let children = resident_with_children(pid) - resident(pid);
    children + status_number(&read_to_string(format!("/proc/{pid}/status")).unwrap(), "VmHWM") / 1024.0
}

/// The processor time that the threads of a process have had, in ms.
pub fn cpu_time(pid: u32) -> f64 {
    let stat = read_to_string(format!("/proc/{pid}/stat")).unwrap();
    // The user's and the system's, in hundredths of a second.
    let ticks = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
    ticks.map(|ticks| ticks.parse::<f64>().unwrap() * 10.0).sum()
}

pub fn wake_ups(pid: u32) -> f64 {
    of_each_thread(pid, "status").iter().map(|status| status_number(status, "voluntary_ctxt_switches")).sum()
}

/// By the pod that the process is in, headers included.
pub fn bytes_received(pid: u32) -> f64 {
    status_number(&read_to_string(format!("/proc/{pid}/net/dev")).unwrap().replace("  eth0", "eth0"), "eth0")
}

/// The sum of a metric's series whose labels pass `is_wanted`.
pub fn metric(page: &str, name: &str, is_wanted: impl Fn(&str) -> bool) -> f64 {
    let series = page.lines().filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '));
    let wanted = series.filter(|(labels, _)| (labels.is_empty() || labels.starts_with('{')) && is_wanted(labels));
    let values = wanted.map(|(_, value)| value.parse::<f64>().unwrap());
    values.reduce(|sum, value| sum + value).unwrap_or_else(|| panic!("no series of {name}"))
}

pub fn api_metrics() -> String {
    Command::new("kubectl").args(["get", "--raw=/metrics"]).succeed()
}

/// By anyone so far, to the resources that are wanted.
pub fn api_writes_of(is_wanted: impl Fn(&str) -> bool) -> f64 {
    let verbs = ["POST", "PUT", "PATCH", "APPLY", "DELETE"].map(|verb| format!("verb=\"{verb}\""));
    let counts = |labels: &str| {
        let resource = labels.split(",resource=\"").nth(1).and_then(|rest| rest.split('"').next());
        verbs.iter().any(|verb| labels.contains(verb)) && resource.is_some_and(&is_wanted)
    };
    // A resource that nobody has written has no series.
    let page = api_metrics();
    metric(&page, "apiserver_request_total", |_| true) - metric(&page, "apiserver_request_total", |it| !counts(it))
}

pub fn api_writes() -> f64 {
    api_writes_of(|resource| resource != "leases")
}

/// Returns when the last one was seen, which is up to a second late.
pub fn await_no_writes() -> Instant {
    let (began, mut writes) = (Instant::now(), api_writes());
    let mut last = began;
    while last.elapsed() < QUIET {
        std::thread::sleep(Duration::from_secs(1));
        let before = std::mem::replace(&mut writes, api_writes());
        if writes > before {
            last = Instant::now();
        }
        assert!(began.elapsed() < LONGEST_WRITING, "the writes do not end");
    }
    last
}

/// How much `counter` grew during `work`.
pub fn growth(counter: impl Fn() -> f64, work: impl FnOnce()) -> f64 {
    let before = counter();
    work();
    counter() - before
}
