//! `rollout.windows`. A window is open whenever the clocks of its time zone show a time within it.

use jiff::civil::{Date, DateTime, Weekday};
use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{SignedDuration, Timestamp, ToSpan};

use crate::api::{Day, Window};

/// Summer time may skip a weekly window once.
const DAYS_AHEAD: usize = 16;

pub struct Windows<'a>(Vec<(&'a Window, TimeZone)>);

impl<'a> Windows<'a> {
    /// The zones come with the program, so that every replica reads them alike.
    pub fn new(windows: &'a [Window]) -> Result<Self, String> {
        let with_zone = |window: &'a Window| match TimeZoneDatabase::bundled().get(&window.time_zone) {
            Ok(zone) if !zone.is_unknown() => Ok((window, zone)),
            _ => Err(format!("timeZone {:?} is not known; give an IANA name, such as Europe/Berlin", window.time_zone)),
        };
        windows.iter().map(with_zone).collect::<Result<_, _>>().map(Self)
    }

    pub fn is_open(&self, time: Timestamp) -> bool {
        let has_it = |(window, zone): &(&Window, TimeZone)| {
            let shown = zone.to_datetime(time);
            let days = [shown.date().yesterday().ok(), Some(shown.date())].into_iter().flatten();
            days.filter_map(|day| span(window, day)).any(|[from, to]| (from..to).contains(&shown))
        };
        self.0.is_empty() || self.0.iter().any(has_it)
    }

    /// When they next open or close; `None` if they never do.
    pub fn next_change(&self, now: Timestamp) -> Option<Timestamp> {
        let mut moments = Vec::new();
        for (window, zone) in &self.0 {
            let days = zone.to_datetime(now).date().yesterday().ok()?.series(1.day()).take(DAYS_AHEAD);
            // Clocks may show a time twice, or jump over it.
            let edges = days.filter_map(|day| span(window, day)).flatten().map(|it| zone.to_ambiguous_timestamp(it));
            moments.extend(edges.flat_map(|edge| [edge.earlier(), edge.later()]).flatten());
            moments.extend(zone.following(now).next().map(|transition| transition.timestamp()));
        }
        moments.sort_unstable();
        let is_open = self.is_open(now);
        moments.into_iter().find(|moment| *moment > now && self.is_open(*moment) != is_open)
    }
}

/// When the window that opens on `day` does so, and when it closes.
fn span(window: &Window, day: Date) -> Option<[DateTime; 2]> {
    if !window.days.is_empty() && !window.days.iter().any(|it| weekday(*it) == day.weekday()) {
        return None;
    }
    let (from, to) = (since_midnight(&window.from)?, since_midnight(&window.to)?);
    let to = if to > from { to } else { to + SignedDuration::from_hours(24) };
    let midnight = DateTime::from(day);
    Some([midnight.checked_add(from).ok()?, midnight.checked_add(to).ok()?])
}

fn since_midnight(time: &str) -> Option<SignedDuration> {
    let (hours, minutes) = time.split_once(':')?;
    Some(SignedDuration::from_mins(i64::from(hours.parse::<u8>().ok()?) * 60 + i64::from(minutes.parse::<u8>().ok()?)))
}

fn weekday(day: Day) -> Weekday {
    match day {
        Day::Mon => Weekday::Monday,
        Day::Tue => Weekday::Tuesday,
        Day::Wed => Weekday::Wednesday,
        Day::Thu => Weekday::Thursday,
        Day::Fri => Weekday::Friday,
        Day::Sat => Weekday::Saturday,
        Day::Sun => Weekday::Sunday,
    }
}
