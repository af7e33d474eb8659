//! How a history begins, and the random events that follow. A seed stands for the order of its draws, so one more or
//! one fewer makes every seed in `KNOWN` another history.

use serde_json::{Value, json};

use super::History;
use crate::api::{FreezeScope, SourceReason};
use crate::rollout::tests::pod::{BUSY, CRASHES, ERRORS, REFUSED, ZONE};
use crate::rollout::tests::{analysis, gates};

impl History {
    pub(super) fn begin(&mut self) {
        if self.rng.bool() {
            self.change_shares();
        }
        if self.rng.u8(..5) == 0 {
            self.world.add_twin();
        }
        self.world.push(1);
        ["a", "b"].into_iter().zip(101..).for_each(|(name, content)| self.world.push_to(name, content));
        self.world.scale(self.rng.usize(1..=9));
        for _ in 0..self.rng.choice([0, 4, 4, 4]).unwrap() {
            self.advance(5000);
        }
    }

    pub(super) fn add_gates(&mut self) {
        let Self { world, rng, .. } = self;
        let selector = json!({"matchLabels": {"tier": "a"}});
        let steps = [
            json!(world.set.spec.rollout.steps),
            json!([{"by": ZONE, "pause": "2s"}]),
            json!([{"pods": 1, "pause": "2s"}, {"by": ZONE, "manual": true}]),
            json!([{"pods": 1, "selector": selector, "pause": "2s"}, {"by": ZONE, "pause": "2s"}]),
            json!([{"selector": selector}, {"pods": "50%", "pause": "2s"}]),
        ];
        let windows = gates::WINDOWS.map(|[from, to]| json!({"from": from, "to": to, "timeZone": gates::TIME_ZONE}));
        let rollout = json!({
            "steps": rng.choice(steps),
            "newCommits": rng.choice(["Overtake", "Wait"]),
            "windows": (rng.u8(..3) == 0).then_some(windows),
            "analysis": rng.choice([None, Some("max"), Some("maxIncrease")]).unwrap().map(|it| [analysis::errors(it)]),
        });
        if self.aloud {
            println!("{rollout}");
        }
        world.edit(json!({"rollout": rollout}));
        for pod in &mut world.pods {
            rng.choice([None, Some("a"), Some("b"), Some("c")]).unwrap().into_iter().for_each(|zone| pod.move_to(zone));
            pod.label("tier", rng.choice(["a", "c"]).unwrap());
        }
    }

    pub(super) fn happen_at_gates(&mut self) {
        let Self { world, rng, .. } = self;
        let (event, zone, pod) =
            (rng.u8(..12), rng.choice(["a", "b", "c"]).unwrap(), rng.usize(..world.pods.len().max(1)));
        if self.aloud {
            println!("event {event} at the gates, with zone {zone} and pod {pod}");
        }
        match (event, world.pods.get_mut(pod)) {
            (0, _) => world.freeze(FreezeScope::Set, rng.bool().then(|| rng.i64(1..20))),
            (1, _) => world.freeze(FreezeScope::Namespace, rng.bool().then(|| rng.i64(1..20))),
            (2, _) => world.thaw(),
            (3, _) => world.add_pod().move_to(zone),
            (4, Some(pod)) => pod.label(ZONE, zone),
            (5, Some(pod)) => pod.can_probe = false,
            (6, Some(pod)) => pod.requests = 0,
            (7..=8, _) => world.push(ERRORS),
            (9, _) => world.push(rng.u32(2..7)),
            _ => (0..6).for_each(|_| self.go_on()),
        }
    }

    fn change_shares(&mut self) {
        let mut versions = Vec::new();
        for name in ["a", "b"] {
            let (field, value): (_, Value) = match self.rng.u8(..7) {
                0..=2 => ("weight", self.rng.choice([0, 1, 10, 25, 33, 50]).into()),
                3 => ("replicas", self.rng.u8(..4).into()),
                4 => ("selector", json!({"matchLabels": {"tier": name}})),
                _ => continue,
            };
            versions.push(json!({"name": name, "ref": {"branch": name}, field: value}));
        }
        if self.aloud {
            println!("{}", json!(versions));
        }
        self.world.edit(json!({"versions": versions}));
    }

    pub(super) fn happen(&mut self) {
        let Self { world, rng, .. } = self;
        // So few contents make many pushes a revert, and give two versions the same target now and then.
        let content = rng.choice([1, 1, 2, 2, 3, 101, CRASHES, CRASHES + 1, REFUSED, BUSY]).unwrap();
        let target = rng.choice(world.status().all_versions()).and_then(|version| version.target_revision);
        let pod = rng.usize(..world.pods.len().max(1));
        let event = rng.u8(..41);
        let now = world.now;
        if self.aloud {
            println!("event {event}, with content {content}, target {target:?} and pod {pod}");
        }
        match (event, world.pods.get_mut(pod)) {
            (0..=3, _) => world.push(content),
            (4..=5, _) => world.push_to(rng.choice(["a", "b"]).unwrap(), content),
            (6, _) => world.sources.main = Some(Err(SourceReason::FetchFailed.because("git is down"))),
            (7..=8, _) => self.change_shares(),
            (9..=10, _) => world.scale(rng.usize(..=11)),
            (11..=12, _) => world.request(json!({"action": "promote", "revision": target, "full": event == 12})),
            (13, _) => world.request(json!({"action": rng.choice(["retry", "rollback"]), "revision": target})),
            (14, _) => world.edit(json!({"rollout": {"paused": !world.set.spec.rollout.paused}})),
            (15, _) => {
                let candidate = world.commit(2);
                world.sources.pins.insert("c000002".into(), Ok(candidate));
                world.add_pod().seen.pin = Some("c000002".into());
            }
            (16, _) => world.add_pod().seen.of_job = true,
            (17, Some(pod)) => pod.label("tier", rng.choice(["a", "b"]).unwrap()),
            (18..=19, Some(pod)) => pod.cut_off = !pod.cut_off,
            (20, Some(pod)) => pod.sick = !pod.sick,
            (21, Some(pod)) => pod.seen.node_lost = true,
            (22, Some(pod)) => pod.seen.terminating = true,
            (23, _) => world.add_pod().held_up = true,
            (24, Some(pod)) => (pod.held_up, pod.image_is_missing) = (false, false),
            (25, Some(pod)) => pod.completed = pod.seen.ready_since.is_some() || pod.completed,
            (26, Some(pod)) => pod.crash(now),
            (27, _) => world.pods.iter_mut().for_each(|pod| pod.refusals = rng.u8(..3)),
            // A rolling update to an image that does not exist.
            (28, _) => {
                world.scale(world.pods.len().saturating_sub(1));
                (0..2).for_each(|_| world.add_pod().image_is_missing = true);
            }
            (29, _) => self.update_pods(),
            (30..=31, _) => self.burst(),
            (32..=34, _) => {
                let own = (event > 32).then_some(content);
                let Some(twin) = &mut world.twin else { return };
                twin.push(rng.choice([1, 2, 3, 4, CRASHES]).unwrap());
                own.into_iter().for_each(|content| world.push(content));
            }
            (35, _) if world.sources.main.as_ref().is_some_and(Result::is_ok) => world.make_again(),
            (36, _) => world.request(json!({"action": "rollback"})),
            (37, _) => (0..4).for_each(|_| self.go_on()),
            (38, Some(pod)) => (pod.seen.terminating, pod.seen.deleted_at) = (true, Some(now)),
            _ => {}
        }
    }

    /// A rolling update, one pod at a time.
    fn update_pods(&mut self) {
        for _ in 0..self.world.pods.len().min(4) {
            self.world.add_pod();
            self.go_on();
            self.world.pods.remove(0);
        }
    }

    /// Commits in quick succession, while the workload scales up.
    fn burst(&mut self) {
        for _ in 0..3 {
            if self.rng.bool() && self.world.pods.len() < 12 {
                self.world.add_pod();
            }
            self.world.push(self.rng.u32(2..7));
            self.go_on();
        }
    }
}
