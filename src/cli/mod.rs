//! The two programs: `paced`, the daemon, and `pacectl`, which talks to it and does jobs that need none.

mod bench;
mod chat;
mod check;
mod daemon;
mod desk;
mod journal;
mod manuals;
mod pacectl;
mod paced;
mod reload;
mod service;
mod status;
mod table;
mod terminal;
mod top;
mod watch;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

pub fn paced() -> ExitCode {
    run(paced::Arguments::run)
}

pub fn pacectl() -> ExitCode {
    run(pacectl::Arguments::run)
}

fn run<Arguments: Parser>(program: fn(Arguments) -> Result<()>) -> ExitCode {
    let arguments = Arguments::parse();
    match terminal::start_logging().and_then(|()| program(arguments)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::report(&error);
            ExitCode::FAILURE
        }
    }
}
