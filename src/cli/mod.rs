//! The `cmset` program: a file for each command.

mod cat;
mod check;
mod clone;
mod cluster;
mod controller;
mod crds;
mod diff;
mod doctor;
mod export;
mod flags;
mod freeze;
mod help;
mod history;
mod local;
mod manifest;
mod names;
mod pin;
mod plan;
mod revert;
mod status;
mod steer;
mod sync;
mod terminal;
mod ui;
mod unified;
mod validation;
mod wait;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// As a shell reports a program that SIGPIPE ended.
const EXIT_BROKEN_PIPE: u8 = 141;

/// Version config in git and deliver it to running pods.
#[derive(Parser)]
#[command(name = "cmset", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show which commit each pod runs, and what a rollout is waiting for
    Status(status::Args),
    /// List the commits that changed a set
    History(history::Args),
    /// Show what changed between two commits or revisions
    Diff(diff::Args),
    /// Print a file of a revision
    Cat(cat::Args),
    /// Wait until a commit is on all its pods
    Wait(wait::Args),
    /// Hold a set at one commit
    Pin(pin::Args),
    /// Let a set follow its branch or tag again
    Unpin(flags::ChangeArgs),
    /// In a clone: make one commit that takes a set's files back
    Revert(revert::Args),
    /// Reject the target and go back now, even with git down
    Rollback(steer::RollbackArgs),
    /// Pass the step that a rollout is at, or overrule checks that have no verdict
    Promote(steer::PromoteArgs),
    /// Try a rejected revision again
    Retry(steer::Args),
    /// Keep the pods of a set, or of a namespace, from moving forward
    Freeze(freeze::FreezeArgs),
    /// End a freeze
    Thaw(freeze::Args),
    /// Print the stable revision as a plain ConfigMap and its volume
    Export(export::Args),
    /// Say what is in the way of cmset or of one set, and how to cure it
    Doctor(doctor::Args),
    /// Serve a read-only dashboard on loopback
    Ui(ui::Args),
    /// In a clone: build a set's files and validate them as the controller would
    Check(check::Args),
    /// In a clone: show what a change will do to each set and its pods
    Plan(plan::Args),
    /// Keep a folder at a repository's files, with no cluster
    Sync(Box<sync::Args>),
    /// Run the controller, in a cluster
    Controller(Box<controller::Args>),
    /// Print the CustomResourceDefinitions
    Crds,
    /// Print a script that completes these commands in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print docs/commands.md
    #[command(name = "command-reference", hide = true)]
    Reference,
    #[command(name = crate::git::WORKER_COMMAND, hide = true)]
    GitWorker,
    #[command(name = crate::git::SERVER_COMMAND, hide = true)]
    GitServer {
        #[arg(long, env = "CMSET_GIT_SOCKET")]
        socket: std::path::PathBuf,
        /// The container's, in bytes
        #[arg(long, env = "CMSET_MEMORY_LIMIT")]
        memory_limit: u64,
    },
    #[command(hide = true)]
    ApiReference,
}

/// Runs `cmset` with the arguments of this process.
pub fn main() -> ExitCode {
    if crate::git::answer_ssh_prompt() {
        return ExitCode::SUCCESS;
    }
    let program = || help::with_examples(Cli::command(), help::program_name());
    let matches = program().get_matches_from(flags::command_first(std::env::args_os().collect()));
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let outcome = match cli.command {
        Command::Status(args) => status::run(&args),
        Command::History(args) => history::run(&args),
        Command::Diff(args) => diff::run(&args),
        Command::Cat(args) => cat::run(&args),
        Command::Wait(args) => wait::run(&args),
        Command::Revert(args) => revert::run(&args),
        Command::Completions { shell } => help::completions(shell, Cli::command()),
        Command::Reference => help::reference(program()),
        Command::Controller(args) => controller::run(*args),
        Command::Crds => crds::run(),
        Command::Sync(args) => sync::run(&args),
        Command::Check(args) => check::run(&args),
        Command::Plan(args) => plan::run(&args),
        Command::Pin(args) => pin::pin(&args),
        Command::Unpin(args) => pin::unpin(&args),
        Command::Promote(args) => steer::promote(&args),
        Command::Retry(args) => steer::retry(&args),
        Command::Rollback(args) => steer::rollback(&args),
        Command::Freeze(args) => freeze::freeze(&args),
        Command::Thaw(args) => freeze::thaw(&args),
        Command::Export(args) => export::run(&args),
        Command::ApiReference => crds::reference(),
        Command::Doctor(args) => doctor::run(&args),
        Command::Ui(args) => ui::run(&args),
        Command::GitWorker => crate::git::serve(),
        Command::GitServer { socket, memory_limit } => crate::git::run_server(&socket, memory_limit),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<terminal::BrokenPipe>() => ExitCode::from(EXIT_BROKEN_PIPE),
        Err(error) => {
            terminal::eprint(&format!("error: {error:#}\n"));
            error.downcast_ref().map_or(ExitCode::FAILURE, |it: &wait::NotDelivered| ExitCode::from(it.end as u8))
        }
    }
}
