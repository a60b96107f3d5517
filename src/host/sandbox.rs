//! Errors about files that an administrator can read and the service cannot.

use std::{
    env, fs,
    io::{self, ErrorKind},
    iter,
    path::{Path, PathBuf},
};

use anyhow::{Error, anyhow};

/// The unit sets this to the folders that its sandbox empties, with colons between.
const HIDDEN_FOLDERS: &str = "PACED_HIDDEN_FOLDERS";
const SERVICE_HOME: &str = "/var/lib/paced";
/// The kernel's own limit.
const MAX_LINKS: usize = 40;

/// For `map_err` on opening `path`. In the service, it adds the likely cause and the cure.
pub fn explain(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| {
        let Some(hidden) = env::var_os(HIDDEN_FOLDERS) else { return error.into() };
        match (error.kind(), leads_into(path, &env::split_paths(&hidden).collect::<Vec<_>>())) {
            (ErrorKind::NotFound, Some(folder)) => anyhow!(
                "{error}; the service's sandbox hides {}. Move this elsewhere, such as /srv or /models, or name its \
                 folder in BindReadOnlyPaths= with `systemctl edit paced` and restart",
                folder.display()
            ),
            (ErrorKind::PermissionDenied, _) => anyhow!(
                "{error}; the service is unprivileged. Let the group paced read this, and enter the folders above it"
            ),
            _ => error.into(),
        }
    }
}

/// Whether this is root, with its own download cache, on a machine where the service has another.
pub fn is_root_beside_service() -> bool {
    let has_chosen = ["HF_HOME", "HF_HUB_CACHE"].iter().any(|name| env::var_os(name).is_some());
    rustix::process::geteuid().is_root() && !has_chosen && Path::new(SERVICE_HOME).is_dir()
}

/// The one of `folders` that `path` is in, even by way of links that lead nowhere.
fn leads_into<'a>(path: &Path, folders: &'a [PathBuf]) -> Option<&'a PathBuf> {
    let follow_link = |path: &PathBuf| {
        path.ancestors().find_map(|link| {
            Some(
                link.parent()?
                    .join(fs::read_link(link).ok()?)
                    .join(path.strip_prefix(link).ok()?)
                    .components()
                    .collect(),
            )
        })
    };
    iter::successors(Some(path.to_owned()), follow_link).take(MAX_LINKS).find_map(|path| {
        let existing = path.ancestors().find_map(|part| part.canonicalize().ok())?;
        folders.iter().find(|folder| folder.is_absolute() && existing.starts_with(folder))
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_path_is_followed_into_a_hidden_folder_through_links() {
        let scratch = tempfile::tempdir().unwrap();
        let at = |path| scratch.path().canonicalize().unwrap().join(path);
        ["home", "homely", "srv"].into_iter().for_each(|folder| fs::create_dir(at(folder)).unwrap());
        symlink("../home/me/models", at("srv/models")).unwrap();
        symlink(at("srv/models/m.gguf"), at("current.gguf")).unwrap();
        symlink("loop", at("loop")).unwrap();

        let is_hidden = |path| leads_into(&at(path), &[at("home")]).is_some();
        assert_eq!(["home/me/m.gguf", "srv/models/m.gguf", "current.gguf"].map(is_hidden), [true; 3]);
        assert_eq!(["homely/m.gguf", "srv/m.gguf", "home/../m.gguf", "loop"].map(is_hidden), [false; 4]);
    }
}
