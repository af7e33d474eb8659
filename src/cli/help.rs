//! What the program says of itself: examples in `--help`, shell completions, and the reference of commands.

use clap::Command;

use super::terminal;

/// By command. A test parses each.
const EXAMPLES: &[(&str, &[(&str, &str)])] = &[
    (
        "status",
        &[
            ("Every set in the cluster", "status -A"),
            ("Which commit each pod runs, as it changes", "status web -n shop --watch"),
            ("Where two clusters differ", "status --context eu --context us"),
            ("How far a commit has come", "status --commit 4f2a9c1 --context staging --context production"),
        ],
    ),
    (
        "history",
        &[
            ("The changes and the actions, and how each ended", "history web"),
            ("What the pods ran during the night", "history web --at 2026-03-01T02:30:00Z"),
        ],
    ),
    (
        "diff",
        &[
            ("The last change", "diff web"),
            ("From a commit to what is stable now", "diff web 4f2a9c1 stable"),
            ("In a clone: what your commit would change", "diff web target HEAD"),
        ],
    ),
    (
        "cat",
        &[
            ("List the files", "cat web"),
            ("A file as it was at a commit", "cat web conf.d/site.conf --revision 4f2a9c1"),
        ],
    ),
    (
        "wait",
        &[
            ("After a push", "wait web --commit 4f2a9c1 --timeout 5m"),
            ("Until it has passed its trial too", "wait web --commit 4f2a9c1 --stable"),
            ("For every set that the commit changed", "wait --all --commit 4f2a9c1"),
        ],
    ),
    ("pin", &[("Take the pods to a commit and keep them there", "pin web 4f2a9c1")]),
    ("unpin", &[("Follow the branch again", "unpin web")]),
    (
        "revert",
        &[
            ("Undo the commit that is blamed, or else the last change", "revert web --push"),
            ("For a pull request, where the branch is protected", "revert web --branch undo-web --push"),
            ("Undo one commit, and keep those after it", "revert web --commit 4f2a9c1"),
            ("Go back to a commit's files, with no cluster", "revert web -f deploy/web.yaml --to 4f2a9c1"),
        ],
    ),
    (
        "rollback",
        &[
            ("Back to the last known good", "rollback web"),
            ("Back to a commit in the history", "rollback web --to 4f2a9c1"),
            ("And let no later commit through until `cmset thaw`", "rollback web --freeze --reason incident-42"),
        ],
    ),
    (
        "promote",
        &[("Pass one step", "promote web"), ("Pass all steps of a version", "promote web --version next --full")],
    ),
    ("retry", &[("After curing a cause that was not in the files", "retry web")]),
    (
        "freeze",
        &[
            ("One set, for two hours", "freeze web --for 2h --reason incident-42"),
            ("Every set of a namespace, until it is thawed", "freeze -n shop --reason audit"),
            ("Every namespace that has a set", "freeze -A --until 2030-12-28T08:00:00Z --reason holidays"),
        ],
    ),
    ("thaw", &[("One set", "thaw web"), ("A namespace; its sets keep their own freezes", "thaw -n shop")]),
    ("export", &[("The chart's own ConfigMap, for `kubectl replace -f -`", "export web --name web-config")]),
    (
        "check",
        &[
            ("The working tree, before a commit", "check -f deploy/web.yaml"),
            ("A commit, in CI", "check -f deploy/web.yaml --commit HEAD"),
        ],
    ),
    (
        "plan",
        &[
            ("What your branch and your uncommitted work would do", "plan -f deploy --base main"),
            ("As a comment for a pull request", "plan -f deploy --base origin/main --commit HEAD -o markdown"),
        ],
    ),
    (
        "sync",
        &[
            ("Keep a folder current", "sync https://git.example.com/team/config.git --path apps/web --to /etc/web"),
            ("Write a tag's files once", "sync ../config --tag v1.2.0 --to out --once"),
        ],
    ),
    (
        "doctor",
        &[("The installation", "doctor"), ("A set too, and a pod of each of its workloads", "doctor web -n shop")],
    ),
    ("ui", &[("All sets", "ui"), ("One set, on any free port", "ui web -n shop --port 0")]),
    (
        "controller",
        &[(
            "As the chart runs it, which gives these by the environment",
            "controller --namespace cmset-system --pod-name cmset-0 --pod-ip 10.0.0.7 --reloader-image cmset:dev",
        )],
    ),
    ("crds", &[("For `kubectl apply --server-side -f -`", "crds")]),
    ("completions", &[("For `source <(...)` in ~/.bashrc", "completions bash")]),
];

const EXIT_CODES: &str = "\
Exit codes:
  0  done
  1  failed; doctor: something is in the way; plan: a set would be refused
  2  wrong usage
  3  wait: the commit was refused
  4  wait: the commit was rolled back
  5  wait: the rollout is paused, frozen, outside its windows, pinned, suspended, or at a manual step
  6  wait: --timeout ran out
A standard output that is closed early, as by head, gives 141.";

/// kubectl runs a program named `kubectl-cmset` as its plugin.
pub fn program_name() -> &'static str {
    let path = std::env::args_os().next().map(std::path::PathBuf::from).unwrap_or_default();
    if path.file_stem().is_some_and(|name| name == "kubectl-cmset") { "kubectl cmset" } else { "cmset" }
}

pub fn with_examples(command: Command, program: &'static str) -> Command {
    command.bin_name(program).after_help(EXIT_CODES).mut_subcommands(|command| {
        let Some((name, examples)) = EXAMPLES.iter().find(|(name, _)| *name == command.get_name()) else {
            return command;
        };
        let lines: String = examples.iter().map(|(why, args)| format!("\n  # {why}\n  {program} {args}")).collect();
        let codes = if *name == "wait" { format!("\n\n{EXIT_CODES}") } else { String::new() };
        command.after_help(format!("Examples:{lines}{codes}"))
    })
}

pub fn completions(shell: clap_complete::Shell, mut command: Command) -> anyhow::Result<()> {
    // The generator panics if its writer fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "cmset", &mut script);
    terminal::print(&script)
}

/// docs/commands.md
pub fn reference(command: Command) -> anyhow::Result<()> {
    let mut command = command.term_width(120).disable_help_subcommand(true);
    command.build();
    let mut page = String::from("# Commands\n\n<!-- Generated by `make generate`. Do not edit. -->\n\n");
    page += "To use these as `kubectl cmset`, link the program as `kubectl-cmset` in a folder on your `PATH`.\n\n";
    let block = |command: &mut Command| {
        let help = command.render_help().to_string();
        format!("```text\n{}\n```\n", help.trim_end().lines().map(str::trim_end).collect::<Vec<_>>().join("\n"))
    };
    page += &block(&mut command);
    for command in command.get_subcommands_mut().filter(|command| !command.is_hide_set()) {
        // What the variables hold on this machine does not belong in the page.
        let mut command = command.clone().mut_args(|arg| arg.hide_env_values(true));
        page += &format!("\n## cmset {}\n\n{}", command.get_name().to_owned(), block(&mut command));
    }
    terminal::print(&page)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::Cli;

    #[test]
    fn every_command_for_people_has_examples_that_parse() {
        let program = Cli::command();
        for command in program.get_subcommands().filter(|it| !it.is_hide_set()) {
            let examples = EXAMPLES.iter().find(|(name, _)| *name == command.get_name());
            for (_, args) in examples.unwrap_or_else(|| panic!("{} has no example", command.get_name())).1 {
                Cli::command().try_get_matches_from(["cmset"].into_iter().chain(args.split(' '))).unwrap();
            }
        }
    }
}
