//! How much memory this process may use.

use std::{fs, path::Path};

use anyhow::{Context, Result};

/// Physical memory, or the lowest limit of this process's cgroup and those above it.
pub fn memory_limit() -> Result<u64> {
    memory_limit_under(Path::new("/"))
}

fn memory_limit_under(root: &Path) -> Result<u64> {
    let path = root.join("proc/meminfo");
    let meminfo = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let total = meminfo.lines().find_map(|line| line.strip_prefix("MemTotal:")?.strip_suffix("kB"));
    let kibibytes: Option<u64> = total.and_then(|total| total.trim().parse().ok());
    let physical = 1024 * kibibytes.with_context(|| format!("{} has no MemTotal", path.display()))?;

    let memberships = fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    Ok(memberships.lines().filter_map(|membership| cgroup_limit(root, membership)).fold(physical, u64::min))
}

/// `membership` is `ID:CONTROLLERS:PATH`, with no controllers under cgroup v2. A container often sees its own group
/// at the top of the mount and nothing at `PATH`, which the walk upwards covers too.
fn cgroup_limit(root: &Path, membership: &str) -> Option<u64> {
    let (controllers, group) = membership.split_once(':')?.1.split_once(":/")?;
    let (mount, file) = match controllers {
        "" => ("sys/fs/cgroup", "memory.max"),
        _ if controllers.split(',').any(|name| name == "memory") => ("sys/fs/cgroup/memory", "memory.limit_in_bytes"),
        _ => return None,
    };
    let limit_of = |group| fs::read_to_string(root.join(mount).join(group).join(file)).ok()?.trim().parse().ok();
    Path::new(group).ancestors().filter_map(limit_of).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// On a machine with 4,096,000 bytes.
    fn limit_with(memberships: &str, limits: &[(&str, &str)]) -> u64 {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        };
        write("proc/meminfo", "MemTotal:    4000 kB\nMemFree:      1 kB");
        write("proc/self/cgroup", memberships);
        limits.iter().for_each(|(path, limit)| write(&format!("sys/fs/cgroup/{path}"), limit));
        memory_limit_under(root.path()).unwrap()
    }

    #[test]
    fn physical_memory_counts_when_no_limit_is_lower() {
        assert_eq!(limit_with("0::/a", &[("a/memory.max", "max")]), 4_096_000);
        assert_eq!(limit_with("4:memory:/", &[("memory/memory.limit_in_bytes", "9223372036854771712")]), 4_096_000);
    }

    #[test]
    fn the_lowest_limit_among_ancestors_counts() {
        let limits = [("a/memory.max", "1000"), ("a/b/memory.max", "2000"), ("other/memory.max", "1")];
        assert_eq!(limit_with("0::/a/b/c", &limits), 1000);
    }

    #[test]
    fn a_v1_container_finds_its_limit_at_the_top_of_the_mount() {
        assert_eq!(
            limit_with("5:cpu:/x\n4:memory:/docker/1f\n0::/", &[("memory/memory.limit_in_bytes", "3000")]),
            3000
        );
    }
}
