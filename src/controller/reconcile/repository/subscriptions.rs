//! What the sets want of one repository, what its fetches found, and which sets have yet to hear of it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::api::{CommitId, GitRef, SourceError};
use crate::git::{CommitInfo, ReadSet};

/// A commit that a set needs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RefQuery {
    Ref(GitRef),
    /// A workload's pin, which must be in the history of the set's ref.
    Within(GitRef),
    /// The commit of a revision to go back to, which needs no signature.
    Lost(GitRef),
}

impl RefQuery {
    pub fn reference(&self) -> &GitRef {
        let (Self::Ref(reference) | Self::Within(reference) | Self::Lost(reference)) = self;
        reference
    }

    fn names_a_commit(&self) -> bool {
        self.reference().commit.is_some()
    }
}

pub type Answer = Result<CommitInfo, SourceError>;
pub type Answers = BTreeMap<RefQuery, Answer>;

#[derive(Default)]
struct Client {
    wants: BTreeSet<RefQuery>,
    /// By commit, what the set's builds looked at.
    read_sets: BTreeMap<String, ReadSet>,
    is_queued: bool,
}

#[derive(Default)]
pub struct Subscriptions {
    /// By set.
    clients: BTreeMap<String, Client>,
    answers: Answers,
    /// Sets that have only a new sha to note in their status, longest waiting first.
    queue: VecDeque<String>,
}

/// The sets whose answers have changed.
#[derive(Default)]
pub struct News {
    pub urgent: BTreeSet<String>,
    /// By new commit, the sets that it may leave as they are.
    pub doubtful: BTreeMap<CommitId, Vec<(String, ReadSet)>>,
}

impl Subscriptions {
    /// `None` until a fetch has looked for it.
    pub fn answer(&self, want: &RefQuery) -> Option<Answer> {
        self.answers.get(want).cloned()
    }

    /// Whether it names a commit that has not been found.
    pub fn is_sought(&self, want: &RefQuery) -> bool {
        want.names_a_commit() && !self.answers.get(want).is_some_and(Result::is_ok)
    }

    /// Replaces what `set` wants. Returns whether any of it needs a fetch.
    pub fn want(&mut self, set: &str, wants: BTreeSet<RefQuery>) -> bool {
        let mut client = self.clients.remove(set).unwrap_or_default();
        let is_new = wants.difference(&client.wants).any(|want| !self.answers.contains_key(want));
        // An answer that no fetch keeps fresh must not meet a set that returns to the ref.
        for dropped in client.wants.difference(&wants) {
            if !self.clients.values().any(|other| other.wants.contains(dropped)) {
                self.answers.remove(dropped);
            }
        }
        client.wants = wants;
        if !client.wants.is_empty() {
            self.clients.insert(set.to_owned(), client);
        }
        is_new
    }

    pub fn built(&mut self, set: &str, read_sets: BTreeMap<String, ReadSet>) {
        if let Some(client) = self.clients.get_mut(set) {
            client.read_sets = read_sets;
        }
    }

    pub fn sets(&self) -> Vec<String> {
        self.clients.keys().cloned().collect()
    }

    pub fn forget_answers(&mut self) {
        self.answers.clear();
    }

    pub fn wanted(&self) -> BTreeSet<RefQuery> {
        self.clients.values().flat_map(|client| &client.wants).collect::<BTreeSet<_>>().into_iter().cloned().collect()
    }

    /// A commit that was found stays found, and a suspended repository keeps every answer.
    pub fn answers_without_fetch(&self, error: &SourceError, suspended: bool) -> Answers {
        let answer = |want: RefQuery| {
            let kept = self.answer(&want).filter(|known| known.is_ok() && (suspended || want.names_a_commit()));
            (want, kept.unwrap_or_else(|| Err(error.clone())))
        };
        self.wanted().into_iter().map(answer).collect()
    }

    pub fn publish(&mut self, mut answers: Answers) -> News {
        let wanted = self.wanted();
        answers.retain(|want, _| wanted.contains(want));
        let before = std::mem::replace(&mut self.answers, answers);
        let mut news = News::default();
        for (want, answer) in self.answers.iter().filter(|(want, answer)| before.get(*want) != Some(answer)) {
            for (set, client) in self.clients.iter().filter(|(_, client)| client.wants.contains(want)) {
                // A set in the queue is some commits behind, and then has its one build to go by.
                let last = before.get(want).and_then(|last| client.read_sets.get(last.as_ref().ok()?.id.as_str()));
                let only = client.read_sets.values().next().filter(|_| client.is_queued && client.wants.len() == 1);
                match (answer, last.or(only)) {
                    (Ok(commit), Some(read_set)) => {
                        news.doubtful.entry(commit.id.clone()).or_default().push((set.clone(), read_set.clone()));
                    }
                    _ => drop(news.urgent.insert(set.clone())),
                }
            }
        }
        news
    }

    pub fn enqueue(&mut self, set: &str) {
        if self.clients.get_mut(set).is_some_and(|client| !std::mem::replace(&mut client.is_queued, true)) {
            self.queue.push_back(set.to_owned());
        }
    }

    pub fn dequeue(&mut self) -> Option<String> {
        let set = self.queue.pop_front()?;
        self.clients.entry(set.clone()).and_modify(|client| client.is_queued = false);
        Some(set)
    }
}
