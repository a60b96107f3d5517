#!/usr/bin/env python3
"""Install the Debian package in a guest under QEMU, and check the service under a real systemd.

    sudo scripts/test_in_guest.py "$(scripts/build-deb.sh)"

Needs debootstrap, qemu-system-x86 and e2fsprogs, but not KVM. The first run builds an image, as root; later runs
reuse it unchanged. The guest has no network. Its checks are in guest/checks.py.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
PACKAGES = "systemd-sysv,udev,dbus,ca-certificates,python3,sudo,linux-image-amd64"
PASSED = "all checks passed"
TIME_LIMIT_SECONDS = 1200

CHECKS_UNIT = """\
[Unit]
Wants=systemd-udev-trigger.service systemd-modules-load.service
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate

[Service]
Type=oneshot
ExecStart=/bin/mount -o ro /dev/vdb /mnt
ExecStart=/usr/bin/python3 -u /mnt/checks.py /mnt/paced.deb
StandardOutput=file:/dev/ttyS1
"""


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def host_mirror() -> str:
    mirrors = run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    return mirrors[0] if mirrors else sys.exit("apt knows no Debian mirror: run `apt-get update`, or give --mirror")


def make_disk(folder: Path, disk: Path, size: str) -> None:
    run("mke2fs", "-q", "-F", "-t", "ext4", "-d", folder, disk, size)


def build_image(image: Path, suite: str, mirror: str) -> None:
    root = image / "root"
    shutil.rmtree(root, ignore_errors=True)
    # In place before the kernel is installed. A small initrd saves much of an emulated boot.
    files = {
        "etc/initramfs-tools/conf.d/guest": "MODULES=list\nCOMPRESS=gzip\n",
        "usr/share/initramfs-tools/modules.d/guest": "virtio_pci\nvirtio_blk\next4\ncrc32c_generic\n",
        "etc/systemd/system/checks.service": CHECKS_UNIT,
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    subprocess.run(["debootstrap", "--variant=minbase", f"--include={PACKAGES}", suite, root, mirror], check=True)
    (root / "etc/hostname").write_text("guest\n")
    (root / "etc/hosts").write_text("127.0.0.1 localhost guest\n")
    for name in ["vmlinuz", "initrd.img"]:
        shutil.copy(next(root.glob(f"boot/{name}-*")), image / name)
    make_disk(root, image / "root.partial", "2G")
    (image / "root.partial").rename(image / "root.img")
    shutil.rmtree(root)


def make_payload(package: Path, folder: Path) -> Path:
    """A disk with the package, the checks, and a certificate for their stand-in hub."""
    files = shutil.copytree(SCRIPTS / "guest", folder / "files", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(package, files / "paced.deb")
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=localhost"
    extensions = ["-addext", "subjectAltName=DNS:localhost", "-addext", "basicConstraints=CA:FALSE"]
    run(*request.split(), *extensions, "-keyout", files / "hub.key", "-out", files / "hub.crt")
    make_disk(files, folder / "payload.img", "256M")
    return folder / "payload.img"


def boot(image: Path, payload: Path) -> bool:
    """Prints what the checks print, and tells whether they passed."""
    options = [
        ("-accel", "tcg"),
        ("-cpu", "max"),
        ("-smp", "2"),
        ("-m", "1G"),
        ("-nic", "none"),
        ("-display", "none"),
        ("-kernel", f"{image}/vmlinuz"),
        ("-initrd", f"{image}/initrd.img"),
        ("-append", "root=/dev/vda rw console=ttyS0 quiet panic=-1 mitigations=off systemd.unit=checks.service"),
        ("-drive", f"file={image}/root.img,format=raw,if=virtio,snapshot=on"),
        ("-drive", f"file={payload},format=raw,if=virtio,readonly=on"),
        ("-serial", f"file:{image}/console.log"),
        ("-serial", "stdio"),
    ]
    command = ["timeout", "--foreground", str(TIME_LIMIT_SECONDS), "qemu-system-x86_64", "-nodefaults", "-no-reboot"]
    command += [word for option in options for word in option]
    passed = False
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as guest:
        for line in guest.stdout or []:
            print(line, end="", flush=True)
            passed |= line.strip() == PASSED
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("package", type=Path, help="the .deb")
    parser.add_argument("--suite", default="bookworm", help="no older than the build's system (default: %(default)s)")
    parser.add_argument("--mirror", help="a Debian mirror (default: the one that apt uses)")
    parser.add_argument("--cache", type=Path, default=SCRIPTS.parent / "target/guest", help="where images are kept")
    args = parser.parse_args()
    if not args.package.is_file():
        parser.error(f"there is no {args.package}")

    image = args.cache.resolve() / args.suite
    if not (image / "root.img").exists():
        build_image(image, args.suite, args.mirror or host_mirror())
    with tempfile.TemporaryDirectory() as scratch:
        if not boot(image, make_payload(args.package, Path(scratch))):
            sys.exit(f"the checks failed; the guest's console is in {image}/console.log")


if __name__ == "__main__":
    main()
