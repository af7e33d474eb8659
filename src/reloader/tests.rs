//! One set's syncer on a real folder, with this test in place of the connection.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::connection::SetChannels;
use super::download::Fetch;
use super::{Folders, SetSyncer};
use crate::api::{RevisionName, SignalName};
use crate::protocol::{DesiredState, Listing, Part, ReloadAction, Report, VariablesWrite};
use crate::revision::{FileHash, Files, Manifest, text_files};

fn files(greeting: &str) -> Files {
    text_files(&[("greeting", greeting), ("conf/shared", "the same in every revision")])
}

fn name(greeting: &str) -> RevisionName {
    RevisionName::new("web", &Manifest::of(&files(greeting)).digest())
}

/// A request for variables, and its answer.
type Write = (VariablesWrite, oneshot::Sender<Result<Bytes, String>>);

struct Pod {
    channels: SetChannels,
    /// The bytes of files that it has been sent.
    sent: Arc<AtomicUsize>,
    writes: mpsc::Receiver<Write>,
    _tasks: [AbortOnDropHandle<()>; 2],
}

async fn serve(mut fetches: mpsc::Receiver<Fetch>, sent: Arc<AtomicUsize>, writes: mpsc::Sender<Write>) {
    while let Some((request, answer)) = fetches.recv().await {
        let files = ["one", "two", "three"].into_iter().find(|it| name(it) == request.revision).map(files).unwrap();
        let manifest = Manifest::of(&files);
        let bytes = match request.part {
            Part::Listing { .. } => serde_json::to_vec(&Listing { digest: manifest.digest(), manifest }).unwrap(),
            Part::Files { hashes, .. } => {
                let file = |hash: &FileHash| {
                    files.values().find(|file| FileHash::of(&file.bytes) == *hash).unwrap().bytes.to_vec()
                };
                let bytes: Vec<u8> = hashes.iter().flat_map(file).collect();
                sent.fetch_add(bytes.len(), Ordering::SeqCst);
                bytes
            }
            Part::Variables(write) => {
                drop(writes.try_send((write, answer)));
                continue;
            }
            Part::Refresh => Vec::new(),
        };
        drop(answer.send(Ok(bytes.into())));
    }
}

impl Pod {
    fn start(root: &Path) -> Self {
        Self::with_folders(Folders::new(root, "web"))
    }

    fn with_folders(folders: Folders) -> Self {
        let (asked, writes) = mpsc::channel(8);
        let (fetches, queue) = mpsc::channel(1);
        let (syncer, channels) = SetSyncer::open(folders, Default::default(), Default::default(), fetches).unwrap();
        let sent = Arc::<AtomicUsize>::default();
        let tasks = [tokio::spawn(syncer.run()), tokio::spawn(serve(queue, sent.clone(), asked))];
        Self { channels, sent, writes, _tasks: tasks.map(AbortOnDropHandle::new) }
    }

    /// Sends a desired state, and waits for its answer.
    async fn assign(&mut self, greeting: &str, known_good: bool, action: ReloadAction) -> Report {
        self.send(greeting, known_good, action);
        self.answer().await
    }

    fn send(&self, greeting: &str, known_good: bool, action: ReloadAction) {
        let assignment = json!({"revision": name(greeting), "at": jiff::Timestamp::now(), "wasHealthy": true, "knownGood": known_good});
        let desired = DesiredState {
            assignment: serde_json::from_value(assignment).unwrap(),
            decrypted: false,
            sops: None,
            action,
            checks: Default::default(),
        };
        self.channels.desired_states.send_replace(Some(desired));
    }

    async fn answer(&mut self) -> Report {
        let desired = self.channels.desired_states.borrow().clone().unwrap();
        let answered = self
            .channels
            .set_reports
            .wait_for(|set_report| set_report.report.assigned.as_ref() == Some(&desired.assignment));
        answered.await.unwrap().report.clone()
    }

    fn greeting(&self) -> String {
        std::fs::read_to_string(self.channels.folders.mount.join("greeting")).unwrap()
    }
}

fn failing_hook() -> ReloadAction {
    ReloadAction::Signal { process: "no process has this name".into(), signal: SignalName::Sighup }
}

#[tokio::test]
async fn only_what_is_lacking_is_sent_and_going_back_sends_nothing() {
    let root = tempfile::tempdir().unwrap();
    let mut pod = Pod::start(root.path());
    pod.assign("one", true, ReloadAction::None).await;
    pod.sent.store(0, Ordering::SeqCst);
    pod.assign("two", false, ReloadAction::None).await;
    let report = pod.assign("three", false, ReloadAction::None).await;
    assert_eq!((report.active, report.last_known_good), (Some(name("three")), Some(name("one"))));
    pod.assign("one", true, ReloadAction::None).await;
    assert_eq!((pod.greeting().as_str(), pod.sent.load(Ordering::SeqCst)), ("one", "twothree".len()));
}

#[tokio::test]
async fn a_failed_load_goes_back_to_the_last_known_good_and_no_hook_fires_for_the_first() {
    let root = tempfile::tempdir().unwrap();
    let mut pod = Pod::start(root.path());
    assert_eq!(pod.assign("one", true, failing_hook()).await.error, None);
    pod.assign("two", false, ReloadAction::None).await;
    let report = pod.assign("three", false, failing_hook()).await;
    assert!(report.refused && report.error.unwrap().contains("no process is named"));
    assert_eq!((report.active, pod.greeting().as_str()), (Some(name("one")), "one"));
}

#[tokio::test]
async fn a_refused_return_to_the_last_known_good_is_tried_again() {
    let root = tempfile::tempdir().unwrap();
    let mut pod = Pod::start(root.path());
    pod.assign("one", true, ReloadAction::None).await;
    pod.assign("two", false, ReloadAction::None).await;
    let report = pod.assign("one", true, failing_hook()).await;
    assert!(!report.refused && report.error.unwrap().contains("no process is named"));
    assert_eq!(pod.greeting(), "one");
}

#[tokio::test]
async fn the_files_of_assignments_that_never_succeed_do_not_pile_up() {
    let root = tempfile::tempdir().unwrap();
    let mut pod = Pod::start(root.path());
    pod.assign("one", true, ReloadAction::None).await;
    for greeting in ["two", "three"] {
        assert!(
            pod.assign(greeting, false, ReloadAction::Blocked { reason: "no Secret".into() }).await.error.is_some()
        );
    }
    let is_held = |text: &str| pod.channels.folders.blob(&FileHash::of(text.as_bytes())).exists();
    assert_eq!(["one", "two", "three"].map(is_held), [true, false, true]);
}

#[tokio::test]
async fn a_damaged_checkpoint_is_reported_and_the_files_stay() {
    let root = tempfile::tempdir().unwrap();
    Pod::start(root.path()).assign("one", true, ReloadAction::None).await;
    std::fs::write(Folders::new(root.path(), "web").checkpoint(), "{\"format\": 1, \"ord").unwrap();
    let mut pod = Pod::start(root.path());
    let report = pod.channels.set_reports.borrow().report.clone();
    assert!(report.error.unwrap().contains("checkpoint"));
    assert_eq!((report.active, pod.greeting().as_str()), (Some(name("one")), "one"));
    assert_eq!(pod.assign("one", true, failing_hook()).await.error, None);
}

#[tokio::test]
async fn a_restart_that_was_owed_outlives_a_damaged_checkpoint() {
    let root = tempfile::tempdir().unwrap();
    let (folders, mut pod) = (Folders::new(root.path(), "web"), Pod::start(root.path()));
    pod.assign("one", true, ReloadAction::Restart).await;
    std::fs::File::open(folders.ready()).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    let swapped_at = pod.assign("two", false, ReloadAction::Restart).await.swapped_at;
    drop(pod);
    std::fs::write(folders.checkpoint(), "{").unwrap();

    let mut pod = Pod::start(root.path());
    pod.assign("two", false, ReloadAction::Restart).await;
    let restart_for = pod.channels.set_reports.borrow().restart_for;
    assert!(restart_for.is_some() && restart_for <= swapped_at, "{restart_for:?}");
}

#[tokio::test]
async fn a_checkpoint_of_format_1_gives_its_files_with_no_controller() {
    let root = tempfile::tempdir().unwrap();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/checkpoint-v1/state");
    assert!(std::process::Command::new("cp").arg("-R").arg(fixture).arg(root.path()).status().unwrap().success());
    let (syncer, channels) =
        SetSyncer::open(Folders::new(root.path(), "web"), Default::default(), Default::default(), mpsc::channel(1).0)
            .unwrap();
    let report = channels.set_reports.borrow().report.clone();
    assert!(report.error.is_none() && report.active.is_some() && report.last_known_good == report.active);
    let _running = AbortOnDropHandle::new(tokio::spawn(syncer.run()));
    tokio::task::yield_now().await;
    assert_eq!(std::fs::read_to_string(channels.folders.mount.join("greeting")).unwrap(), "hello\n");
}

/// A pod that takes variables from `file`, and has started on "one". The test plays the kubelet's volume by `show`.
async fn with_variables(root: &Path, file: &str) -> Pod {
    let mut pod =
        Pod::with_folders(Folders::new(root, "web").with_variables(root, &[format!("web/container/app/{file}")]));
    pod.send("one", true, ReloadAction::Restart);
    let (write, _answer) = pod.writes.recv().await.unwrap();
    assert!(!pod.channels.folders.ready().exists(), "the app may start before its variables are there");
    show(&pod, &write);
    assert_eq!(pod.answer().await.active, Some(name("one")));
    pod
}

fn show(pod: &Pod, write: &VariablesWrite) {
    let file = &pod.channels.folders.variables[0].id_file;
    std::fs::create_dir_all(file.parent().unwrap()).unwrap();
    std::fs::write(file, write.id.to_string()).unwrap();
}

#[tokio::test]
async fn files_follow_the_kubelets_variables_even_with_the_controller_gone() {
    let root = tempfile::tempdir().unwrap();
    let mut pod = with_variables(root.path(), "greeting").await;
    pod.send("two", false, ReloadAction::Restart);
    let (write, answer) = pod.writes.recv().await.unwrap();
    drop(answer);
    assert!(pod.answer().await.error.is_some() && pod.greeting() == "one");

    show(&pod, &write);
    let swapped = pod.channels.set_reports.wait_for(|it| it.restart_for.is_some()).await.unwrap().report.clone();
    assert_eq!((swapped.active, swapped.error, pod.greeting().as_str()), (Some(name("two")), None, "two"));
}

#[tokio::test]
async fn files_follow_the_write_at_once_and_the_restart_waits_for_the_kubelet() {
    let root = tempfile::tempdir().unwrap();
    let mut pod = with_variables(root.path(), "greeting").await;
    pod.send("two", false, ReloadAction::Restart);
    let (write, answer) = pod.writes.recv().await.unwrap();
    assert_eq!(pod.greeting(), "one");
    answer.send(Ok(Bytes::new())).unwrap();
    tokio::task::yield_now().await;
    assert_eq!((pod.greeting().as_str(), pod.channels.set_reports.borrow().restart_for), ("two", None));

    show(&pod, &write);
    assert_eq!(pod.answer().await.active, Some(name("two")));
    assert!(pod.channels.set_reports.borrow().restart_for.is_some());
}

#[tokio::test]
async fn a_revision_with_the_same_variables_needs_no_write() {
    let root = tempfile::tempdir().unwrap();
    let mut pod = with_variables(root.path(), "conf/shared").await;
    assert_eq!(pod.assign("two", false, ReloadAction::Restart).await.active, Some(name("two")));
    assert!(pod.writes.is_empty());
}

#[tokio::test]
async fn variables_that_are_overtaken_on_their_way_get_their_files_and_are_then_replaced() {
    let root = tempfile::tempdir().unwrap();
    let mut pod = with_variables(root.path(), "greeting").await;
    pod.send("two", false, ReloadAction::Restart);
    let (second, _answer) = pod.writes.recv().await.unwrap();
    pod.send("one", true, ReloadAction::Restart);
    show(&pod, &second);

    let (first, _answer) = pod.writes.recv().await.unwrap();
    assert_eq!((pod.greeting().as_str(), first.files["greeting"]), ("two", FileHash::of(b"one")));
    show(&pod, &first);
    assert_eq!((pod.answer().await.active, pod.greeting().as_str()), (Some(name("one")), "one"));
}

#[tokio::test]
async fn a_refusal_of_all_writes_does_not_hold_up_the_way_back() {
    let root = tempfile::tempdir().unwrap();
    let mut pod = with_variables(root.path(), "greeting").await;
    pod.send("two", false, ReloadAction::Restart);
    let mut writes = std::mem::replace(&mut pod.writes, mpsc::channel(1).1);
    let _policy = AbortOnDropHandle::new(tokio::spawn(async move {
        while let Some((_, answer)) = writes.recv().await {
            drop(answer.send(Err("denied".into())));
        }
    }));
    assert!(pod.answer().await.error.unwrap().contains("denied"));
    let report = pod.assign("one", true, ReloadAction::Restart).await;
    assert_eq!((report.active, report.error), (Some(name("one")), None));
    assert_eq!(pod.channels.set_reports.borrow().restart_for, None);
}

#[tokio::test]
async fn the_way_back_from_variables_that_were_written_waits_for_its_own() {
    let root = tempfile::tempdir().unwrap();
    let mut pod = with_variables(root.path(), "greeting").await;
    pod.send("two", false, ReloadAction::Restart);
    pod.writes.recv().await.unwrap().1.send(Ok(Bytes::new())).unwrap();
    pod.send("one", true, ReloadAction::Restart);
    pod.writes.recv().await.unwrap().1.send(Err("denied".into())).unwrap();
    assert!(pod.answer().await.error.is_some() && pod.greeting() == "two");
    assert_eq!(pod.channels.set_reports.borrow().restart_for, None);
}
