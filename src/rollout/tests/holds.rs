//! Windows and freezes.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::pod::{CRASHES, later, revision};
use super::world::World;
use crate::api::{FreezeScope, Window};
use crate::rollout::windows::Windows;

fn berlin(days: Value, from: &str, to: &str) -> Vec<Window> {
    serde_json::from_value(json!([{"days": days, "from": from, "to": to, "timeZone": "Europe/Berlin"}])).unwrap()
}

/// The next times, in UTC, at which the windows open or close.
fn changes(windows: &[Window], start: &str, count: usize) -> Vec<String> {
    let (windows, start) = (Windows::new(windows).unwrap(), start.parse().unwrap());
    let times = std::iter::successors(windows.next_change(start), |time| windows.next_change(*time));
    let word = |time: Timestamp| if windows.is_open(time) { "opens" } else { "closes" };
    times.take(count).map(|time| format!("{} {}", word(time), time.strftime("%m-%d %H:%M"))).collect()
}

#[test]
fn a_window_follows_the_clock_on_the_wall_across_midnight_and_summer_time() {
    // In 2026, Berlin's clocks go from 02:00 to 03:00 on Sunday 29 March, and from 03:00 to 02:00 on 25 October.
    let (spring, autumn) = ("2026-03-27T12:00:00Z", "2026-10-23T12:00:00Z");
    for (windows, start, expected) in [
        (berlin(json!(["Fri", "Mon"]), "09:00", "16:00"), spring, &["closes 03-27 15:00", "opens 03-30 07:00"][..]),
        (berlin(json!(["Sat"]), "22:00", "06:00"), spring, &["opens 03-28 21:00", "closes 03-29 04:00"]),
        (berlin(json!(["Sat"]), "22:00", "06:00"), autumn, &["opens 10-24 20:00", "closes 10-25 05:00"]),
        (berlin(json!(["Sat", "Sun"]), "00:00", "24:00"), spring, &["opens 03-27 23:00", "closes 03-29 22:00"]),
        (berlin(json!(["Sun"]), "02:30", "04:00"), spring, &["opens 03-29 01:00", "closes 03-29 02:00"]),
        (berlin(json!(["Sun"]), "02:00", "03:00"), spring, &["opens 04-05 00:00"]),
        (
            berlin(json!(["Sun"]), "02:30", "04:00"),
            autumn,
            &["opens 10-25 00:30", "closes 10-25 01:00", "opens 10-25 01:30", "closes 10-25 03:00"],
        ),
    ] {
        assert_eq!(changes(&windows, start, expected.len()), expected, "{windows:?}");
    }
    assert_eq!(changes(&berlin(json!([]), "00:00", "24:00"), spring, 1), [""; 0]);
}

#[test]
fn no_window_opens_or_closes_before_its_next_change() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let time = |rng: &mut fastrand::Rng| format!("{:02}:{:02}", rng.u8(..5), rng.u8(..4) * 15);
        let window = |rng: &mut fastrand::Rng| {
            let zone = rng.choice(["Europe/Berlin", "Australia/Lord_Howe", "America/Santiago", "UTC"]);
            json!({"days": [rng.choice(["Sat", "Sun"])], "from": time(rng), "to": time(rng), "timeZone": zone})
        };
        let spec: Vec<Window> = serde_json::from_value(json!([window(&mut rng), window(&mut rng)])).unwrap();
        let windows = Windows::new(&spec).unwrap();
        let day = rng.choice(["03-28", "04-04", "09-05", "10-03", "10-24"]).unwrap();
        let start = later(format!("2026-{day}T00:00:00Z").parse().unwrap(), rng.i64(0..120) * 900);
        let mut quarters = (1..2000).map(|quarter| start + SignedDuration::from_mins(15 * quarter));
        assert_eq!(
            windows.next_change(start),
            quarters.find(|it| windows.is_open(*it) != windows.is_open(start)),
            "{spec:?}"
        );
    }
}

#[test]
fn a_window_that_closes_stops_the_rollout_where_it_is_until_the_next_opens() {
    let windows = json!([{"from": "23:00", "to": "00:01"}, {"from": "00:03", "to": "01:00"}]);
    let mut world = World::running(4, json!({"rollout": {"windows": windows, "steps": [{"pods": 1, "pause": "1m"}]}}));
    world.edit(json!({"rollout": {"progressDeadline": "30s"}}));
    world.push(2);
    world.until(|world| world.reason() == "OutsideWindow");
    world.add_pod();
    world.run(110);
    assert_eq!((world.spread(), world.is("Stalled")), (vec![(1, 4), (2, 1)], false));
    assert!(world.message().ends_with("outside its windows until 2026-01-01T00:03:00Z"), "{}", world.message());
    assert_eq!(world.plan_at(world.now).look_again, "2026-01-01T00:03:00Z".parse().ok());
    world.until_stable(2);
}

#[test]
fn an_unknown_time_zone_holds_the_rollout_and_says_so() {
    let mut world = World::running(2, json!({}));
    world.edit(json!({"rollout": {"windows": [{"from": "00:00", "to": "24:00", "timeZone": "Europe/Berln"}]}}));
    world.push(2);
    world.run(30);
    assert_eq!((world.spread(), world.reason(), world.is("Stalled")), (vec![(1, 2)], "InvalidRollout", true));
    assert!(world.message().contains(r#"timeZone "Europe/Berln" is not known"#));
}

#[test]
fn the_later_of_two_freezes_holds_until_it_ends_and_no_promotion_passes_it() {
    let mut world = World::running(2, json!({"rollout": {"steps": [{"pods": 1}]}}));
    world.freeze(FreezeScope::Set, Some(30));
    world.freeze(FreezeScope::Namespace, Some(60));
    world.tick();
    assert!(
        world.is("Ready") && world.message().contains("the namespace is frozen until 2026-01-01T00:01"),
        "{}",
        world.message()
    );
    world.push(2);
    world.tick();
    world.request(json!({"action": "promote"}));
    world.tick();
    assert_eq!((world.noticed("RequestIgnored"), world.status().current_step), (1, Some(0)));
    world.request(json!({"action": "promote", "full": true}));
    world.run(50);
    assert_eq!((world.spread(), world.reason()), (vec![(1, 2)], "Frozen"));
    world.until_stable(2);
    assert_eq!(world.status().freeze, None);
}

#[test]
fn going_back_passes_a_freeze_a_window_a_step_and_a_check() {
    let gates = json!({
        "steps": [{"by": "zone", "manual": true}],
        "windows": [{"from": "12:00", "to": "13:00"}],
        "analysis": [super::analysis::errors("max")],
    });
    let ways: [fn(&mut World); 2] = [|world| world.push(1), |world| world.request(json!({"action": "rollback"}))];
    for go_back in ways {
        let mut world = World::on_second_stable(3, json!({}));
        world.edit(json!({"rollout": gates}));
        world.pods.iter_mut().for_each(|pod| pod.requests = 0);
        world.freeze(FreezeScope::Namespace, None);
        go_back(&mut world);
        world.run(5);
        assert_eq!((world.spread(), world.status().stable_revision.clone()), (vec![(1, 3)], Some(revision(1))));
    }
    let mut world = World::running(3, json!({"rollout": {"steps": [{"pods": 1, "manual": true}]}}));
    world.push(CRASHES);
    world.tick();
    world.freeze(FreezeScope::Set, None);
    world.until(|world| world.reason() == "RolledBack" && world.spread() == [(1, 3)]);
}

#[test]
fn under_a_freeze_pods_may_leave_a_version_but_no_version_moves_forward() {
    let mut world = World::running(4, json!({"versions": [{"name": "old", "ref": {"branch": "old"}, "weight": 50}]}));
    world.until(|world| world.status().versions[0].stable_revision.is_some());
    world.freeze(FreezeScope::Set, None);
    world.push_to("old", 1);
    world.run(10);
    assert_eq!(world.spread(), [(1, 2), (101, 2)]);
    world.edit(json!({"versions": []}));
    world.run(5);
    assert_eq!(world.spread(), [(1, 4)]);
}
