# Builds the guests' root disk. Arguments: the output folder, a sources.list line.
set -euo pipefail
declare -r out=$1 source=$2
declare -ra packages=(
    busybox-static kmod procps iproute2 iputils-ping nftables util-linux mount strace libcap2-bin
    rdma-core ibverbs-providers ibverbs-utils rdmacm-utils perftest
    nfs-kernel-server nfs-common rpcbind netbase nvme-cli
    systemd dbus rsyslog bpftrace tmux rpm podman crun munge slurmctld slurmd slurm-client
)
declare -r tree=$out/tree
trap 'rm -rf --one-file-system "$tree"' EXIT

mmdebstrap --variant=apt --include="${packages[*]}" \
    --aptopt='Acquire::Check-Valid-Until "false"' --aptopt='Acquire::Retries "3"' \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    --dpkgopt=force-unsafe-io trixie "$tree" "$source"
mkdir -p "$tree"/{share,opt/lab,usr/lib/modules}
cp "$tree/usr/bin/busybox" "$out/busybox"
mke2fs -q -t ext4 -O ^has_journal -d "$tree" "$out/root.img" 3G
chmod a+r "$out/root.img"
