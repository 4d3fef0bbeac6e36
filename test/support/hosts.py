"""Hosts as network namespaces, joined by a switch in one more.

As a command, it exits with 0 if namespaces can be made.
"""

import ctypes
import os
import subprocess
import sys

NETWORK_NAMESPACE = 0x40000000
libc = ctypes.CDLL(None, use_errno=True)


def check(result):
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class Namespace:
    """Has no name, and so goes when the test does."""

    def __init__(self):
        with open("/proc/thread-self/ns/net") as home:
            check(libc.unshare(NETWORK_NAMESPACE))
            self.descriptor = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
            check(libc.setns(home.fileno(), NETWORK_NAMESPACE))
        self.path = f"/proc/{os.getpid()}/fd/{self.descriptor}"
        self.run("ip link set lo up")

    def enter(self):
        check(libc.setns(self.descriptor, NETWORK_NAMESPACE))

    def run(self, *commands):
        script = " && ".join(["PATH=$PATH:/usr/sbin:/sbin", *commands])
        return subprocess.check_output(script, shell=True, preexec_fn=self.enter, text=True)


class Network:
    """Host n has the address 10.9.0.n+1 on eth0."""

    def __init__(self, count):
        self.switch = Namespace()
        self.hosts = [Namespace() for _ in range(count)]
        self.switch.run("ip link add name switch up type bridge")
        for index, host in enumerate(self.hosts):
            self.switch.run(
                f"ip link add port{index} type veth peer name eth0 netns {host.path}",
                f"ip link set port{index} master switch up",
            )
            host.run(f"ip address add 10.9.0.{index + 1}/24 dev eth0", "ip link set eth0 up")

    def unplug(self, index):
        """Its packets vanish, and no interface goes down."""
        self.switch.run(f"ip link set port{index} nomaster")

    def plug(self, index):
        self.switch.run(f"ip link set port{index} master switch")

    def reset_connections(self, index):
        """Answers what arrives at this host with a reset, which it does not see."""
        self.hosts[index].run(
            "nft add table inet cut",
            "nft 'add chain inet cut in { type filter hook input priority 0; }'",
            "nft add rule inet cut in iif eth0 meta l4proto tcp reject with tcp reset",
        )

    def stop_resetting(self, index):
        self.hosts[index].run("nft delete table inet cut")


if __name__ == "__main__":
    try:
        Network(1)
    except (OSError, subprocess.SubprocessError) as error:
        sys.exit(str(error))
