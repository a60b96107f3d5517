//! Man pages and shell completions, made from the command lines' definitions.

use std::{fs, io, path::Path};

use anyhow::{Context, Result};
use clap::{Command, CommandFactory};
use clap_complete::Shell;

use super::{pacectl, paced};

/// Fills the subfolders `man1`, `bash`, `fish` and `zsh`.
pub fn write(folder: &Path) -> Result<()> {
    let programs = [paced::Arguments::command(), pacectl::Arguments::command()];
    let written = programs.into_iter().try_for_each(|program| write_for(program, folder));
    written.with_context(|| format!("cannot write to {}", folder.display()))
}

fn write_for(mut program: Command, folder: &Path) -> io::Result<()> {
    let subfolder = |name: &str| fs::create_dir_all(folder.join(name)).map(|()| folder.join(name));
    clap_mangen::generate_to(program.clone(), subfolder("man1")?)?;

    let name = program.get_name().to_owned();
    let files = [(Shell::Bash, name.clone()), (Shell::Fish, format!("{name}.fish")), (Shell::Zsh, format!("_{name}"))];
    for (shell, file) in files {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut program, &name, &mut script);
        fs::write(subfolder(&shell.to_string())?.join(file), script)?;
    }
    Ok(())
}
