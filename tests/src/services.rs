//! What scenarios set up in a guest again and again.

use crate::{Guest, Job, SERVER};

impl Guest {
    /// Exports `/srv/data` and `/srv/other` over TCP only. The first is memory; the second can be frozen.
    pub fn start_nfs_over_tcp(&self) {
        // File handles must outlive a reboot, so the exports' ids and inodes are fixed.
        self.sh("mkdir -p /srv /run/rpcbind /var/lib/nfs/v4recovery
            mount -t tmpfs srv /srv
            mkdir /srv/data /srv/other
            mount -t tmpfs data /srv/data
            truncate -s 32M /tmp/other.img
            modprobe loop
            busybox mke2fs -F /tmp/other.img >/dev/null
            mount -t ext4 -o loop /tmp/other.img /srv/other
            mount -t nfsd nfsd /proc/fs/nfsd
            options=rw,insecure,no_root_squash,no_subtree_check
            printf '%s\\n' \"/srv *($options,fsid=0)\" \"/srv/data *($options,fsid=1)\" \\
                \"/srv/other *($options,fsid=2)\" >/etc/exports
            rpcbind
            exportfs -r
            rpc.mountd
            rpc.nfsd -G 10 -L 10 4
            echo Y >/proc/fs/nfsd/v4_end_grace || true");
    }

    /// Serves NFS over TCP and, on port 20049, over RDMA.
    pub fn start_nfs(&self) {
        self.start_nfs_over_tcp();
        self.sh("echo rdma 20049 >/proc/fs/nfsd/portlist");
    }

    /// The same, with `other` on a disk each of whose requests takes so many milliseconds.
    pub fn start_nfs_on_a_slow_disk(&self, millis: u32) {
        self.start_nfs();
        self.sh("modprobe -a sd_mod; modprobe scsi_debug dev_size_mb=64 delay=0");
        self.until("test -b /dev/sda");
        self.sh(
            "busybox mke2fs -F -b 4096 /dev/sda; mount -t ext4 /dev/sda /srv/other; exportfs -f",
        );
        self.set_disk_delay(millis);
    }

    pub fn set_disk_delay(&self, millis: u32) {
        // The delay cannot be changed while a request is under way.
        self.until(&format!(
            "fsfreeze --freeze /srv/other; trap 'fsfreeze --unfreeze /srv/other' EXIT
            echo {millis}000000 >/sys/bus/pseudo/drivers/scsi_debug/ndelay"
        ));
    }

    /// Mounts the server's `data` at `/mnt/data`, with NFS 4.2 over RDMA.
    pub fn mount_nfs(&self) {
        self.mount_export("data", "vers=4.2,rdma,port=20049");
    }

    /// Mounts the server's `export` at `/mnt/<export>`.
    pub fn mount_export(&self, export: &str, options: &str) {
        let root = if options.contains("vers=3") { "/srv" } else { "" };
        self.sh(&format!("mkdir -p /mnt/{export}; mount -t nfs -o {options} {SERVER}:{root}/{export} /mnt/{export}"));
    }

    /// Writes to a mount several times a second, printing a line for each write. Returns after the first.
    pub fn keep_writing(&self, mount: &str) -> Job<'_> {
        let job = self.spawn(&format!(
            "while true; do dd if=/dev/zero of={mount}/file bs=8k count=1 oflag=direct status=none && echo wrote
             sleep 0.3; done"
        ));
        job.wait_for_text("wrote");
        job
    }

    /// The same with writes that fit in one send, for scenarios that need status 12 from a dead server.
    /// When rxe retries a queue that holds a memory registration, it fails with a bare flush instead.
    pub fn keep_writing_inline(&self, mount: &str) -> Job<'_> {
        let job = self.spawn(&format!(
            "exec 3<>{mount}/file
            while true; do dd if=/dev/zero bs=512 count=1 oflag=direct status=none >&3 && echo wrote; sleep 0.3; done"
        ));
        job.wait_for_text("wrote");
        job
    }

    /// Makes room for a thousand QPs' packets: rxe fails a QP whose packet the interface drops.
    pub fn widen_send_queue(&self) {
        self.sh("tc qdisc replace dev eth0 root pfifo limit 200000");
    }

    /// Stops nfsd's threads, leaving RDMA healthy.
    pub fn freeze_nfsd(&self) {
        self.sh("if [[ ! -d /run/freezer ]]; then
                mkdir /run/freezer; mount -t cgroup -o freezer freezer /run/freezer; mkdir /run/freezer/nfsd
                for thread in $(pgrep -x nfsd); do echo $thread >/run/freezer/nfsd/tasks; done
            fi
            echo FROZEN >/run/freezer/nfsd/freezer.state");
    }

    pub fn thaw_nfsd(&self) {
        self.sh("echo THAWED >/run/freezer/nfsd/freezer.state");
    }

    /// Drops the incoming packets that an nftables expression matches, such as `udp dport 4791`.
    pub fn drop_packets(&self, matching: &str) {
        self.sh(&format!(
            "nft 'add table inet lab; add chain inet lab input {{ type filter hook input priority 0; }}; \
             add rule inet lab input {matching} drop'"
        ));
    }

    pub fn accept_packets(&self) {
        self.sh("nft delete table inet lab");
    }

    /// Starts a server, and waits until it listens on a TCP port.
    pub fn listen(&self, command: &str, port: u16) -> Job<'_> {
        let job = self.spawn(command);
        self.until(&format!("ss -Hltn 'sport = {port}' | grep -q ."));
        job
    }

    /// Starts a server, and waits until it listens on an rdma_cm port.
    pub fn listen_rdma(&self, command: &str, port: u16) -> Job<'_> {
        let job = self.spawn(command);
        self.until(&format!("rdma resource show cm_id | grep -q 'LISTEN.*:{port}'"));
        job
    }

    /// Runs a perftest or pingpong program on `server` and here, to a clean end. For rdma_cm use
    /// perftest's `-z`: with `-R` it connects twice, and may do so before its server listens again.
    pub fn run_pair(&self, server: &Self, command: &str, over_rdma_cm: bool) {
        let listen = if over_rdma_cm { Self::listen_rdma } else { Self::listen };
        let far = listen(server, command, 18515);
        self.sh(&format!("{command} {SERVER}"));
        assert_eq!(far.wait(), 0, "{command}");
    }

    /// Serves one NVMe namespace, in the subsystem `lab`, on port 4420.
    pub fn start_nvme_target(&self) {
        self.sh(&format!(
            "modprobe -a nvmet nvmet_rdma loop
            mountpoint -q /sys/kernel/config || mount -t configfs config /sys/kernel/config
            truncate -s 16M /tmp/nvme.img
            cd /sys/kernel/config/nvmet
            mkdir -p subsystems/lab/namespaces/1 ports/1
            echo 1 >subsystems/lab/attr_allow_any_host
            echo 0123456789abcdef >subsystems/lab/attr_serial
            losetup -f --show /tmp/nvme.img | tr -d '\\n' >subsystems/lab/namespaces/1/device_path
            echo 11111111-2222-3333-4444-555555555555 >subsystems/lab/namespaces/1/device_uuid
            echo 1 >subsystems/lab/namespaces/1/enable
            echo rdma >ports/1/addr_trtype; echo ipv4 >ports/1/addr_adrfam
            echo {SERVER} >ports/1/addr_traddr; echo 4420 >ports/1/addr_trsvcid
            ln -s $PWD/subsystems/lab ports/1/subsystems/lab"
        ));
    }

    /// Connects to the server's NVMe target, as `/dev/nvme0n1`.
    pub fn connect_nvme(&self) {
        self.sh(&format!("modprobe nvme_rdma; nvme connect -t rdma -a {SERVER} -s 4420 -n lab --reconnect-delay=2"));
        self.until("test -b /dev/nvme0n1");
    }

    /// Makes systemd the guest's first process, with nothing but journald, D-Bus and the lab's shell to run.
    pub fn boot_systemd(&self) {
        self.sh("cd /etc/systemd/system
            rm -rf ./*.wants
            printf '%s\\n' [Unit] Wants=dbus.socket [Service] 'ExecStartPre=/usr/bin/touch /share/booted' \\
                'ExecStart=/usr/bin/bash /run/lab-init serve' >lab.service
            printf '%s\\n' [Unit] Wants=lab.service AllowIsolate=yes >default.target
            for unit in /usr/lib/systemd/system/sysinit.target.wants/*; do
                [[ $unit == */systemd-journald.service ]] || ln -s /dev/null .\"/${unit##*/}\"
            done
            rm sys-kernel-debug.mount sys-kernel-tracing.mount
            rm -rf /usr/lib/systemd/system-generators
            echo /usr/lib/systemd/systemd >/run/lab-next-init");
        // A script sent before the old shell has gone would go with it.
        crate::wait_until("systemd", || self.lab.share().join("booted").exists().then_some(()));
    }
}
