//! Who owns what, under random joins, deaths and pauses.

mod simulation;

use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;

use self::simulation::{NAMESPACES, Simulation};
use super::claim::{Observation, Step, preferred};
use crate::k8s::lease::{Holder, Member, Members, RENEW_DEADLINE};

/// Two minutes of faults, and then one of calm.
fn run(seed: u64, renew_deadline: Duration) -> Result<(), String> {
    let mut simulation = Simulation::new(Rng::with_seed(seed), renew_deadline);
    for second in 0..180 {
        match second {
            ..120 => simulation.disturb(),
            120 => simulation.calm_down(),
            _ => {}
        }
        simulation.run_for_a_second().map_err(|fault| format!("seed {seed}, second {second}: {fault}"))?;
    }
    NAMESPACES.iter().try_for_each(|namespace| match simulation.owners_of(namespace) {
        owners if owners == [simulation.preferred_for(namespace)] => Ok(()),
        owners => Err(format!("seed {seed}: {namespace} ends with {owners:?}")),
    })
}

#[test]
fn a_namespace_never_has_two_owners_and_ends_with_the_preferred_one() {
    let histories = std::env::var("CMSET_HISTORIES").map_or(200, |count| count.parse().unwrap());
    (0..histories).for_each(|seed| run(seed, RENEW_DEADLINE).unwrap());
}

#[test]
fn a_replica_that_worked_on_past_its_lease_would_be_caught() {
    assert!((0..200).any(|seed| run(seed, RENEW_DEADLINE * 3).is_err_and(|fault| fault.contains("two owners"))));
}

#[test]
fn a_replica_that_comes_or_goes_moves_only_its_own_share() {
    let members = ["a", "b", "c", "d"].map(|pod| Member {
        identity: format!("{pod}_1"),
        address: String::new(),
        joined: Timestamp::UNIX_EPOCH,
    });
    let mut moved = 0;
    for namespace in (0..2000).map(|index| format!("team-{index}")) {
        let [of_three, of_four] = [&members[..3], &members].map(|members| preferred(&namespace, members));
        assert!(of_four == of_three || of_four == members.last());
        moved += usize::from(of_four != of_three);
    }
    assert!((440..560).contains(&moved), "{moved} of 2,000 moved");
}

#[test]
fn a_deleted_lease_frees_no_namespace_before_its_holder_would_have_lapsed() {
    let [me, other] =
        ["a_1", "b_1"].map(|id| Member { identity: id.into(), address: String::new(), joined: Timestamp::UNIX_EPOCH });
    let namespace = NAMESPACES.into_iter().find(|namespace| preferred(namespace, [&me, &other]) == Some(&me)).unwrap();
    let alone = Members {
        holder: Holder::Member(me.clone()),
        all: vec![me.clone()],
        uid: "first".into(),
        ..Members::default()
    };
    let seen = |members, lease| Observation { namespace, me: &me, members, lease, deleted_from: None, is_needed: true };
    let [own, others, free] =
        [Some(&me), Some(&other), None].map(|holder| seen(&alone, None).held_by(holder, Timestamp::UNIX_EPOCH));
    assert_eq!(seen(&alone, Some(&others)).step(), Step::Take);

    // The shared Lease was made again, and lists nobody from before.
    let remade = Members { uid: "second".into(), ..alone.clone() };
    let settled = Members { is_uid_settled: true, ..remade.clone() };
    let steps = [(&remade, &others), (&remade, &own), (&settled, &others)]
        .map(|(members, lease)| seen(members, Some(lease)).step());
    assert_eq!(steps, [Step::Wait, Step::Take, Step::Take]);
    let gone = Members::default();
    assert!(seen(&alone, Some(&own)).goes_on() && !seen(&gone, Some(&own)).goes_on());

    // The namespace's own Lease is gone.
    let both = Members { all: vec![me.clone(), other.clone()], ..alone.clone() };
    assert_eq!(Observation { deleted_from: Some("b_1"), ..seen(&both, None) }.step(), Step::Wait);
    assert_eq!(seen(&both, None).step(), Step::Take);

    let unneeded =
        [&own, &free, &others].map(|lease| Observation { is_needed: false, ..seen(&both, Some(lease)) }.step());
    assert_eq!(unneeded, [Step::Release, Step::Delete, Step::Wait]);
}
