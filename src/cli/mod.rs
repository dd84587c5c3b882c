//! The command line: a file for each command, which parses, calls the library and prints.

mod flags;
mod gate;
mod generate;
mod init;
mod limits;
mod output;
mod shadow;
mod size;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

const BAD_INPUT: u8 = 2;

/// Measure inline against reference queue messages: exact sizes, delay and database load.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 pass, 1 fail, 2 bad usage or input, 3 inconclusive."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

// Each command's help text is on its `Args`.
#[derive(Subcommand)]
enum Command {
    Shadow(Box<shadow::Args>),
    Gate(Box<gate::Args>),
    Size(Box<size::Args>),
    Generate(Box<generate::Args>),
    Limits(Box<limits::Args>),
    Init(Box<init::Args>),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Shadow(args) => shadow::execute(*args),
        Command::Gate(args) => gate::execute(*args),
        Command::Size(args) => size::execute(*args),
        Command::Generate(args) => generate::execute(*args),
        Command::Limits(args) => limits::execute(*args),
        Command::Init(args) => init::execute(*args),
    };
    match outcome {
        Ok(verdict) => ExitCode::from(verdict.exit_status()),
        Err(error) => {
            let _ = writeln!(std::io::stderr(), "error: {error:#}");
            ExitCode::from(BAD_INPUT)
        }
    }
}
