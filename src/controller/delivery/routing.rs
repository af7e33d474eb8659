//! Where a reloader that has greeted this replica is served.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::table::{SessionTable, Tables};
use crate::controller::ownership::{Owner, Owners};
use crate::k8s::{Key, Listener};

/// Longer than a silent replica keeps its namespaces, and shorter than a reloader waits for an answer.
const LONGEST_WAIT: Duration = Duration::from_secs(20);

pub enum Route {
    Here(Arc<SessionTable>),
    Redirect(String),
    /// No owner can be reached. This replica gives a starting pod the stable revision.
    Standby,
    Refuse(&'static str),
}

/// What the reloader's greeting says of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Caller {
    /// It has all its files, and so can wait.
    Running,
    Starting,
    /// It is starting, and the replica that it was sent to did not answer.
    TurnedAway,
}

/// What is known when a route is chosen.
#[derive(Clone, Copy, Debug)]
struct Moment {
    /// Whether this replica renews its place in the Lease, and so has news of the others.
    is_member: bool,
    /// Whether the owner has written a Lease since the greeting came.
    owner_is_alive: bool,
    is_late: bool,
}

/// `None` to wait for news. A reloader that is sent to a dead replica backs off for up to eight seconds. So one that
/// can wait is kept here until its owner is seen to be alive, or is replaced.
fn choose(owner: &Owner, caller: Caller, moment: Moment) -> Option<Route> {
    let can_wait = moment.is_member && !moment.is_late;
    match (owner, caller) {
        // Its pods are still being listed.
        (Owner::This(_), _) if can_wait => None,
        (Owner::Nobody, Caller::Running) if can_wait => None,
        (Owner::Other(_), Caller::Running) if can_wait && !moment.owner_is_alive => None,
        (Owner::Other(other) | Owner::Alone(other), Caller::Running | Caller::Starting) => {
            Some(Route::Redirect(other.address.clone()))
        }
        (_, Caller::Running) => Some(Route::Refuse("no replica owns its namespace now")),
        (_, Caller::Starting | Caller::TurnedAway) => Some(Route::Standby),
    }
}

pub struct Router {
    pub owners: Owners,
    pub tables: Arc<Tables>,
}

impl Router {
    fn listen(&self, namespace: &str) -> Listener {
        let mut listener = self.owners.listen(namespace);
        listener.add(&self.tables.registered, Key::cluster_scoped(namespace));
        listener
    }

    fn table(&self, namespace: &str) -> Option<Arc<SessionTable>> {
        self.tables.get(&Key::cluster_scoped(namespace)).filter(|table| table.fence.is_held())
    }

    pub async fn route(&self, namespace: &str, caller: Caller) -> Route {
        // Every stream ends up here, and needs no news of the Leases for that.
        if let Some(table) = self.table(namespace) {
            return Route::Here(table);
        }
        let (election, greeted) = (&self.owners.election, Instant::now());
        let (mut listener, first) = (self.listen(namespace), self.owners.of(namespace));
        listener.add(&election.leases.changed, election.shared().clone());
        loop {
            if let Some(table) = self.table(namespace) {
                return Route::Here(table);
            }
            let owner = self.owners.of(namespace);
            let has_renewed =
                owner.member().and_then(|it| election.renewed_at(&it.identity)).is_some_and(|at| at > greeted);
            let moment = Moment {
                is_member: election.membership().is_some(),
                owner_is_alive: has_renewed || owner != first,
                is_late: greeted.elapsed() >= LONGEST_WAIT,
            };
            match choose(&owner, caller, moment) {
                Some(route) => return route,
                None => listener.wait_at_most(Some(LONGEST_WAIT.saturating_sub(greeted.elapsed()))).await,
            }
        }
    }

    /// Returns when the namespace has a new owner, which a pod at a standby should then look for.
    pub async fn new_owner(&self, namespace: &str) {
        let (listener, first) = (self.listen(namespace), self.owners.of(namespace));
        while [&first, &Owner::Nobody].contains(&&self.owners.of(namespace)) {
            listener.wait().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::lease::Member;

    #[test]
    fn a_starting_pod_never_waits_for_another_replica_and_a_running_one_is_not_sent_to_a_silent_one() {
        let member =
            || Member { identity: "b_1".into(), address: "b:9444".into(), joined: jiff::Timestamp::UNIX_EPOCH };
        let silent = Moment { is_member: true, owner_is_alive: false, is_late: false };
        let [alive, late, cut_off] = [
            Moment { owner_is_alive: true, ..silent },
            Moment { is_late: true, ..silent },
            Moment { is_member: false, ..silent },
        ];
        for (owner, moment, expected) in [
            (Owner::Other(member()), silent, ["wait", "b:9444", "standby"]),
            (Owner::Other(member()), alive, ["b:9444", "b:9444", "standby"]),
            (Owner::Other(member()), late, ["b:9444", "b:9444", "standby"]),
            (Owner::Other(member()), cut_off, ["b:9444", "b:9444", "standby"]),
            (Owner::Alone(member()), cut_off, ["b:9444", "b:9444", "standby"]),
            (Owner::Nobody, silent, ["wait", "standby", "standby"]),
            (Owner::Nobody, cut_off, ["refuse", "standby", "standby"]),
            (Owner::This(member()), silent, ["wait", "wait", "wait"]),
            (Owner::This(member()), late, ["refuse", "standby", "standby"]),
        ] {
            let chosen = [Caller::Running, Caller::Starting, Caller::TurnedAway].map(|caller| {
                match choose(&owner, caller, moment) {
                    None => "wait".to_owned(),
                    Some(Route::Redirect(address)) => address,
                    Some(Route::Standby) => "standby".into(),
                    Some(Route::Refuse(_)) => "refuse".into(),
                    Some(Route::Here(_)) => "here".into(),
                }
            });
            assert_eq!(chosen, expected, "{owner:?} {moment:?}");
        }
    }
}
