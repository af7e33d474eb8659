//! Which pods the leader marks for an upgrade. Only their owners know whether their sets can spare them, so a mark
//! that is not acted on goes to another pod after a while. No I/O.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::controller::index::PodInfo;
use crate::restart::class_upgrade::Plan;

const MARK_TIMEOUT: Duration = Duration::from_secs(10);

/// The indexes of the pods to write. The marks are removed first, so that there are never too many.
#[derive(Debug, Default, PartialEq)]
pub struct Changes {
    pub unmark: Vec<usize>,
    pub mark: Vec<usize>,
}

/// By uid, when each waiting pod was last marked.
#[derive(Default)]
pub struct Marks(HashMap<String, Instant>);

impl Marks {
    pub fn next(&mut self, pods: &[Arc<PodInfo>], plan: &Plan, attempt: &str, now: Instant) -> Changes {
        let is_marked = |index: &usize| pods[*index].upgrade_mark.as_deref() == Some(attempt);
        let mut before = std::mem::take(&mut self.0);
        let mut earlier_in_set: HashMap<(&str, Option<&str>), usize> = HashMap::new();
        let mut queue = Vec::new();
        for index in &plan.waiting {
            let pod = &pods[*index];
            let marked_at = before.remove(&pod.uid).or(is_marked(index).then_some(now));
            self.0.extend(marked_at.map(|at| (pod.uid.clone(), at)));
            let keeps_mark = is_marked(index) && marked_at.is_some_and(|at| now < at + MARK_TIMEOUT);
            // Each set has a budget of its own, so the marks are spread over as many as there are.
            let place = earlier_in_set.entry((&pod.key.namespace, pod.injection.sets().next())).or_default();
            queue.push((!keeps_mark, marked_at, *place, *index));
            *place += 1;
        }
        queue.sort_unstable();
        let chosen: BTreeSet<usize> = queue.into_iter().take(plan.room).map(|(.., index)| index).collect();
        let mark: Vec<usize> = chosen.iter().copied().filter(|index| !is_marked(index)).collect();
        self.0.extend(mark.iter().map(|index| (pods[*index].uid.clone(), now)));
        let unmark = (0..pods.len()).filter(|index| pods[*index].upgrade_mark.is_some() && !chosen.contains(index));
        Changes { unmark: unmark.collect(), mark }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::keys;
    use crate::controller::samples::{metadata, pod, set};
    use crate::restart::class_upgrade::Stage;

    /// The pods 0 to 2 are of one set, and 3 is of another.
    fn pods(marked: &[usize]) -> Vec<Arc<PodInfo>> {
        let one = |(index, name): (usize, &str)| {
            let mark = json!({"metadata": {"annotations": {keys::UPGRADE: marked.contains(&index).then_some("1")}}});
            Arc::new(pod(&index.to_string(), &set(json!({"metadata": metadata(name)})), mark).into())
        };
        ["web", "web", "web", "api"].into_iter().enumerate().map(one).collect()
    }

    fn plan(waiting: &[usize], room: usize) -> Plan {
        let (stage, waiting, start_pulls) = (Stage::Upgrading, waiting.into(), Vec::new());
        Plan { stage, halt: None, is_proved: true, updated: 0, nodes: 0, pulled: 0, start_pulls, waiting, room }
    }

    #[test]
    fn marks_fill_the_room_across_sets_and_move_on_from_pods_that_cannot_be_spared() {
        let (mut marks, start, all) = (Marks::default(), Instant::now(), [0, 1, 2, 3]);
        let mut next = |marked: &[usize], plan: Plan, seconds: u64| {
            let Changes { unmark, mark } = marks.next(&pods(marked), &plan, "1", start + Duration::from_secs(seconds));
            (unmark, mark)
        };
        assert_eq!(next(&[], plan(&all, 2), 0), (vec![], vec![0, 3]));
        assert_eq!(next(&[0, 3], plan(&all, 2), 9), (vec![], vec![]));
        assert_eq!(next(&[0, 3], plan(&all, 2), 10), (vec![0, 3], vec![1, 2]));
        // Pod 1 has begun, and takes up its room until it is done.
        assert_eq!(next(&[1, 2], plan(&[0, 2, 3], 1), 11), (vec![1], vec![]));
        assert_eq!(next(&[2], plan(&[2], 1), 99), (vec![], vec![]));
        // A halt leaves none waiting.
        assert_eq!(next(&[2], plan(&[], 2), 99), (vec![2], vec![]));
    }
}
