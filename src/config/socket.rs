//! Where the control socket is when nobody says.

use std::{
    env, fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use rustix::{
    fs::{Access, access},
    process::geteuid,
};

/// The first place where this user can make a socket.
pub fn default_socket() -> PathBuf {
    let can_write_beside = |socket: &PathBuf| {
        let existing = socket.ancestors().skip(1).take(2).find(|folder| folder.exists());
        existing.is_some_and(|folder| access(folder, Access::WRITE_OK).is_ok())
    };
    places().into_iter().find(can_write_beside).unwrap_or_else(last_resort)
}

/// The socket of a daemon that took the default, even if it started in another environment or as a system service.
pub fn find_socket() -> PathBuf {
    let mut own_first = [default_socket()].into_iter().chain(places());
    own_first.find(|socket| socket.exists() && !is_squatted(socket)).unwrap_or_else(default_socket)
}

/// Whether this is the default place under `/tmp`, and its folder is not this user's alone. Anybody could have
/// made that folder first, to stand in for the daemon.
pub fn is_squatted(socket: &Path) -> bool {
    socket == last_resort() && socket.parent().is_some_and(is_open_to_others)
}

fn is_open_to_others(folder: &Path) -> bool {
    let is_private =
        |found: fs::Metadata| found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o22 == 0;
    !fs::symlink_metadata(folder).is_ok_and(is_private)
}

fn places() -> Vec<PathBuf> {
    let session = env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let runtime_folders = [Some("/run".into()), session, Some(format!("/run/user/{}", geteuid().as_raw()).into())];
    runtime_folders
        .into_iter()
        .flatten()
        .map(|folder| folder.join("paced/control.sock"))
        .chain([last_resort()])
        .collect()
}

fn last_resort() -> PathBuf {
    format!("/tmp/paced-{}/control.sock", geteuid().as_raw()).into()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_link_or_a_folder_that_others_can_write_to_is_not_trusted() {
        let scratch = tempfile::tempdir().unwrap();
        let (folder, link) = (scratch.path(), scratch.path().join("link"));
        symlink(folder, &link).unwrap();
        for (mode, is_open) in [(0o777, true), (0o770, true), (0o700, false)] {
            fs::set_permissions(folder, fs::Permissions::from_mode(mode)).unwrap();
            assert_eq!(is_open_to_others(folder), is_open);
        }
        assert!(is_open_to_others(&link));
    }
}
