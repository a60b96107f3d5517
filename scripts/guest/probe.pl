# Run inside the service's sandbox: what inference needs must work, and the rest must not.
use strict;

my ($mbind, $arch_prctl, $sched_setaffinity) = (237, 158, 203);
my ($word, $every_cpu) = ("\0" x 8, "\xff" x 8);
syscall($mbind, 0, 0, 0, 0, 0, 0) == 0 or die "mbind: $!";
syscall($arch_prctl, 0x1003, $word) == 0 or die "arch_prctl: $!";
syscall($sched_setaffinity, 0, 8, $every_cpu) == 0 or die "sched_setaffinity: $!";

my @facts = qw(/proc/meminfo /proc/cpuinfo /sys/fs/cgroup/system.slice/paced.service/memory.max
  /sys/devices/system/node/node0/cpulist /sys/devices/system/cpu/cpu0/topology/thread_siblings_list);
open(my $file, '<', $_) or die "$_: $!" for @facts;
open(my $gpu, '+<', '/dev/dri/renderD128') or die "the render node: $!";

open(my $device, '+<', '/dev/net/tun') and die "another device is open";
open(my $outside, '>', '/srv/open/file') and die "/srv is writable";
