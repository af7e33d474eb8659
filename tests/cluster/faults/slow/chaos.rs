//! The faults in seeded random order, under steady pushes and requests. The seed fixes their order, not their timing.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::team::{self, Event};
use crate::faults::causes::{self, BlackHole, Frozen, FullVolume, Partition};
use crate::faults::workload::Workload;
use crate::support::installation::Installation;
use crate::support::objects::reloading_app;
use crate::support::*;

const PODS: usize = 4;

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillLeader,
    KillOwner,
    FreezeOwner,
    PartitionOwner,
    ScaleReplicas,
    UpgradeWhileScaling,
    StopEveryReplica,
    Reinstall,
    RotateCertificates,
    ApiOutage,
    GitOutage,
    BlackHole,
    KillReloader,
    DamageCheckpoint,
    FillVolume,
    DeleteRevision,
    DeleteContent,
    Team(Event),
}

const FAULTS: [Fault; 17] = [
    Fault::KillLeader,
    Fault::KillOwner,
    Fault::FreezeOwner,
    Fault::PartitionOwner,
    Fault::ScaleReplicas,
    Fault::UpgradeWhileScaling,
    Fault::StopEveryReplica,
    Fault::Reinstall,
    Fault::RotateCertificates,
    Fault::ApiOutage,
    Fault::GitOutage,
    Fault::BlackHole,
    Fault::KillReloader,
    Fault::DamageCheckpoint,
    Fault::FillVolume,
    Fault::DeleteRevision,
    Fault::DeleteContent,
];

/// The shortest overlap that kubelets keep up with, so that a rotation runs its course under later faults.
const SETTINGS: [&str; 2] = ["--set", "extraArgs={--ca-overlap=2m}"];

fn cause(fault: Fault, workload: &Workload, installation: &Installation, rng: &mut Rng) {
    let tenant = workload.tenant;
    let seconds = rng.u32(3..18);
    let a_while = || sleep(Duration::from_secs(seconds.into()));
    // The kubelet's back-off would soon outlast the run if one reloader were killed every time.
    let victim = || tenant.pods("web").into_iter().min_by_key(|pod| pod.restarts(RELOADER)).unwrap();
    let target = || text(&tenant.status("web")["targetRevision"]);
    match fault {
        Fault::Team(event) => team::cause(event, workload, PODS, &a_while),
        Fault::KillLeader => causes::kill_leader(),
        Fault::KillOwner => causes::kill_owner(&tenant.namespace),
        Fault::FreezeOwner => {
            let owner = controller::owner(&tenant.namespace);
            let _frozen = Frozen::start(&owner);
            causes::successor_of(&owner, &tenant.namespace);
        }
        Fault::PartitionOwner => {
            let owner = controller::owner(&tenant.namespace);
            let _partition = Partition::silent(&owner);
            causes::successor_of(&owner, &tenant.namespace);
        }
        Fault::ScaleReplicas => {
            for count in [1, 4, 2] {
                controller::scale(count);
                a_while();
            }
        }
        Fault::UpgradeWhileScaling => {
            let admissions = tenant.start_admissions("web");
            tenant.scale("web", PODS + 2);
            let change = format!("podAnnotations.upgrade=n{}", rng.u32(..));
            installation.upgrade(&[&SETTINGS[..], &["--set", &change]].concat()).unwrap();
            controller::leader();
            admissions.successes("pod creations");
            tenant.scale("web", PODS);
        }
        Fault::StopEveryReplica => {
            controller::stop();
            a_while();
            controller::start();
        }
        Fault::Reinstall => {
            installation.uninstall();
            installation.upgrade(&SETTINGS).unwrap();
        }
        Fault::RotateCertificates => {
            controller::kubectl(&["annotate", "--overwrite", "secret/cmset-ca", "cmset.dev/rotate=now"]).succeed();
        }
        Fault::ApiOutage => causes::api_outage(seconds),
        Fault::GitOutage => {
            tenant.repo.stop_server();
            a_while();
            tenant.repo.start_server();
        }
        Fault::BlackHole => BlackHole::start(&victim()).wait_for_reconnection(),
        Fault::KillReloader => causes::kill_container(workload, &victim(), RELOADER),
        Fault::DamageCheckpoint => causes::damage_checkpoint(workload, &victim()),
        Fault::FillVolume => {
            let pod = victim();
            let _full =
                FullVolume::start(if rng.bool() { node::state_volume(&pod) } else { node::mount_volume(&pod, "web") });
            a_while();
        }
        Fault::DeleteRevision => tenant.objects("ConfigRevision").delete(&target()),
        Fault::DeleteContent => {
            let content = causes::content_of(tenant, &target()).unwrap();
            tenant.objects("ConfigMap").delete(&text(&content["metadata"]["name"]));
        }
    }
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().expect(name))
}

#[test]
#[ignore = "needs a cluster, and is slow"]
fn random_faults_fail_no_request_and_always_end_in_convergence() {
    let seed = setting("CMSET_CHAOS_SEED").unwrap_or_else(|| fastrand::u64(..));
    let length = Duration::from_secs(60 * setting("CMSET_CHAOS_MINUTES").unwrap_or(20));
    println!("CMSET_CHAOS_SEED={seed}");
    let mut rng = Rng::with_seed(seed);
    let tenant = Tenant::alone();
    let installation = Installation::restore_on_drop();
    installation.upgrade(&SETTINGS).unwrap();
    controller::leader();
    // As any app must that is scaled down under traffic.
    let app = json!({"command": reloading_app()["command"], "lifecycle": {"preStop": {"sleep": {"seconds": 2}}}});
    team::add_second_set(&tenant);
    let workload = Workload::restarting(&tenant, PODS, app);

    let (started, mut deck) = (Instant::now(), Vec::new());
    while started.elapsed() < length {
        if deck.is_empty() {
            deck = FAULTS.into_iter().chain(team::EVENTS.map(Fault::Team)).collect();
            rng.shuffle(&mut deck);
        }
        let (fault, traffic) = (deck.pop().unwrap(), workload.traffic());
        let (lead, pace) = (Duration::from_millis(rng.u64(1500..8000)), Duration::from_millis(rng.u64(4000..10_000)));
        std::thread::scope(|threads| {
            let (_pushing, done) = mpsc::channel::<()>();
            let workload = &workload;
            threads.spawn(move || {
                workload.push(&random_word());
                while done.recv_timeout(pace) == Err(RecvTimeoutError::Timeout) {
                    workload.push(&random_word());
                }
            });
            sleep(lead);
            println!("{} {fault:?}", jiff::Timestamp::now());
            cause(fault, workload, &installation, &mut rng);
        });
        let ended = Instant::now();
        if let Fault::Team(event) = fault {
            team::follow_up(event, &workload);
        }
        workload.converge();
        controller::leader();
        workload.end_excuses();
        traffic.assert_unbroken(&[]);
        println!("  converged {:.1?} after it", ended.elapsed());
    }
    workload.finish();
}
