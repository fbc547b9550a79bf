//! The JSON Schemas and the manual's references follow the code. `UPDATE_GENERATED=1` rewrites them.

use crate::support::gateway::{Setup, cachegate};
use crate::support::process::run;
use cachegate::cli::Cli;
use cachegate::config::{self, FileKind};
use clap::{Arg, Command, CommandFactory};
use std::fs;
use std::path::{Path, PathBuf};

fn in_project(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

fn assert_current(name: &str, expected: &str) {
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        fs::write(in_project(name), expected).unwrap();
    }
    let found = fs::read_to_string(in_project(name)).unwrap();
    assert!(found == expected, "{name} is out of date; run UPDATE_GENERATED=1 cargo test --test it generated");
}

/// A page's reference is its last section.
fn assert_reference(page: &str, reference: &str) {
    const MARK: &str = "<!-- The rest of this page is generated: see tests/it/generated.rs. -->\n";
    let text = fs::read_to_string(in_project(page)).unwrap();
    assert_current(page, &format!("{}{MARK}\n{reference}", text.split_once(MARK).unwrap().0));
}

#[tokio::test]
async fn the_schemas_are_what_the_binary_prints() {
    for kind in ["config", "policy"] {
        let mut command = cachegate();
        command.args(["schema", kind]);
        assert_current(&format!("schemas/{kind}.schema.json"), &run(command).await);
    }
}

#[test]
fn the_manual_lists_every_field() {
    assert_reference("docs/configuration.md", &FileKind::Config.markdown());
    assert_reference("docs/policy.md", &FileKind::Policy.markdown());
}

#[test]
fn the_manuals_examples_load() {
    let examples = |page| -> Vec<String> {
        let text = fs::read_to_string(in_project(page)).unwrap();
        text.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap().into()).collect()
    };
    let policies = examples("docs/policy.md");
    for config in examples("docs/configuration.md") {
        let mut setup = Setup::new("").file("cachegate.yaml", &config.replace("${", "value-of-{"));
        for policy in &policies {
            let file =
                policy.lines().next().unwrap().strip_prefix("# ").expect("an example starts with its file's name");
            setup = setup.file(file, policy);
        }
        let (_, loaded) = config::load(&setup.folder().join("cachegate.yaml")).unwrap();
        assert_eq!(loaded.len(), policies.len());
    }
}

#[test]
fn the_manual_lists_every_command_and_option() {
    let mut cli = Cli::command().disable_help_subcommand(true);
    cli.build();
    let shared = |argument: &&Arg| argument.get_help_heading().is_some();
    let section = |command: &Command| {
        let calls = if command.get_arguments().any(|each| shared(&each)) {
            " Takes the [connection options](#connection-options)."
        } else {
            ""
        };
        let table = table(command.get_arguments().filter(|each| !shared(each)));
        format!("### {}\n\n{}.{calls}\n\n{table}\n", command.get_name(), command.get_about().unwrap())
    };
    let connection = table(cli.find_subcommand("get").unwrap().get_arguments().filter(shared));
    let commands: String = cli.get_subcommands().map(section).collect();
    assert_reference("docs/cli.md", &format!("{commands}### Connection options\n\n{connection}"));
}

fn table<'a>(arguments: impl Iterator<Item = &'a Arg>) -> String {
    let rows = arguments.filter(|argument| argument.get_id() != "help").map(|argument| {
        let takes_value = argument.get_action().takes_values();
        let default = argument.get_default_values().iter().filter(|_| takes_value);
        let default: String = default.map(|value| format!("`{}`", value.display())).collect();
        let choices = argument.get_possible_values().into_iter().filter(|_| takes_value).map(|choice| {
            let help = choice.get_help().map(|help| format!(" ({help})")).unwrap_or_default();
            format!("`{}`{help}", choice.get_name())
        });
        let choices = Some(choices.collect::<Vec<_>>().join(", ")).filter(|list| !list.is_empty());
        let variable = argument.get_env().map(|name| format!("Also `{}`", name.display()));
        let meaning =
            [argument.get_help().map(ToString::to_string), choices.map(|list| format!("One of {list}")), variable];
        format!("| `{argument}` | {default} | {}. |\n", meaning.into_iter().flatten().collect::<Vec<_>>().join(". "))
    });
    format!("| Argument | Default | Meaning |\n| --- | --- | --- |\n{}", rows.collect::<String>())
}
