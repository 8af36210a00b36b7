//! Checks and remedies that replace the catalogue's. The first row that fits gives the checks, and the
//! first gives the remedy, so the narrowest rows come first.

use self::When::*;
use crate::model::Cause::{self, *};
use crate::model::fact::LinkLayer::{self, *};
use crate::model::fact::Software::{self, *};

#[derive(Clone, Copy)]
pub enum When {
    Runs(Software),
    /// The software is known, and is not NFS.
    NotNfs,
    On(LinkLayer),
    Driver(&'static str),
    /// The driver is known to be an adapter's, whose packets pass no firewall of the host.
    Adapter,
    /// The interface is named as Multus names a pod's second one.
    PodInterface,
    HasBetterDevice,
    HasPciAddress,
    HasGuid,
}

pub struct Row {
    pub causes: &'static [Cause],
    /// All must hold.
    pub when: &'static [When],
    pub checks: Option<&'static [&'static str]>,
    pub remedy: Option<&'static str>,
}

const fn row(causes: &'static [Cause], when: &'static [When]) -> Row {
    Row { causes, when, checks: None, remedy: None }
}

impl Row {
    const fn check(self, checks: &'static [&'static str]) -> Self {
        Self { checks: Some(checks), ..self }
    }

    const fn fix(self, remedy: &'static str) -> Self {
        Self { remedy: Some(remedy), ..self }
    }
}

#[rustfmt::skip]
pub const REMEDIES: &[Row] = &[
    // Devices
    row(&[WrongDevice], &[HasBetterDevice])
        .check(&["ibv_devinfo -d {better_device}"])
        .fix("Run it again on the adapter: -d {better_device} for perftest and the pingpong examples. Give the other host its adapter's name too."),
    row(&[PortDown], &[PodInterface])
        .check(&["ip link show {netdev}", "On the Kubernetes node: rdma link show; ip link show, for the physical port and each VF's link-state"])
        .fix("{netdev} looks like a pod's virtual function. Bring the node's physical port up, and set the VF's link-state to auto or enable. On InfiniBand the VF also needs a GUID, and the subnet manager must have virtualization enabled."),
    row(&[PeerUnreachable, PathBlocked], &[Driver("efa")])
        .check(&["On both hosts: fi_info -p efa"])
        .fix("Check that the peer's instance and process still run, that both are in one availability zone, and that their security group allows all traffic to and from itself."),

    // Test tools and fabric tools
    row(&[PathBlocked], &[Runs(TestTool), On(InfiniBand)])
        .check(&["rdmatrace probe {peer}, with rdmatrace serve running there", "On both hosts: ibstat"]),
    row(&[PathBlocked], &[Runs(TestTool)])
        .check(&["rdmatrace probe {peer}, with rdmatrace serve running there", "On both hosts: rdmatrace doctor; rdmatrace status"])
        .fix("Give both ends a device (-d) and port on the same network. On RoCE, also give both the index of a RoCE v2 GID (-g for pingpong, -x for perftest), use one MTU, and let UDP port 4791 through."),
    row(&[WrongDevice], &[Runs(TestTool)]).fix("Name the adapter with -d, on both hosts."),
    row(&[NoSubnetManager], &[Runs(OpenSm)])
        .check(&["pgrep -a opensm", "ibstat"])
        .fix("OpenSM needs an InfiniBand port of a physical function that no other subnet manager holds. Stop the other instance, or choose another port with opensm -g. It cannot run on an Ethernet port, nor usually on a virtual function."),
    row(&[LinkErrors, LinkFlapping, Congestion], &[HasGuid])
        .check(&["ibqueryerrors -G {guid} --report-port, which names each port and what is at its other end"]),
    row(&[Harmless], &[Runs(IbDiagnostics)])
        .fix("On RoCE, read a port's counters with rdma statistic show and ethtool -S, and test it with rdmatrace probe."),
    row(&[WrongDevice], &[Runs(IbDiagnostics)])
        .check(&["ibstat"])
        .fix("Choose a port whose link layer is InfiniBand, with -C and -P. On RoCE these tools fail by design."),

    // Compute
    row(&[NoDevice, WrongDevice], &[Runs(Nvshmem)])
        .check(&["ibv_devinfo"])
        .fix("IBGDA needs an mlx5 adapter: name one in NVSHMEM_HCA_LIST, and pass it into the container. With another adapter, use a transport other than IBGDA, if the application has one."),
    row(&[NoDevice, TcpFallback], &[Runs(Nccl)])
        .check(&["ibv_devinfo; env | grep NCCL_, both where the job runs"])
        .fix("Give the job an active port: pass /dev/infiniband and rdma-core into its container, and check NCCL_IB_DISABLE and NCCL_IB_HCA."),
    row(&[WrongDevice], &[Runs(Nccl)]).fix("Set NCCL_IB_HCA on every host to ports of one link layer and one network."),
    row(&[PeerUnreachable], &[Runs(Nccl), On(InfiniBand)])
        .fix("If the peer's ranks failed first, their log has the cause. Otherwise check its links and the switches between the two; NCCL_IB_TIMEOUT lengthens the wait on a large fabric. Then restart the job."),
    row(&[PeerUnreachable], &[Runs(Nccl), On(Ethernet)])
        .fix("If the peer's ranks failed first, their log has the cause. If it fails at every start, check that NCCL_IB_HCA and NCCL_IB_GID_INDEX choose addresses that reach each other; if only under load, check PFC and ECN."),
    row(&[PeerUnreachable], &[Runs(Nccl)])
        .check(&["rdmatrace probe {peer}", "On {peer}: rdmatrace doctor; dmesg | tail -50"])
        .fix("If the peer's ranks failed first, their log has the cause. If it fails at every start, check that NCCL_IB_HCA chooses ports that reach each other."),
    row(&[PeerUnreachable], &[Runs(Mooncake)])
        .check(&["rdmatrace probe {peer} --device {device}", "On {peer}: rdmatrace doctor, and whether its process still runs"])
        .fix("Mooncake may pair any local device with any of the peer's. If the rails do not reach each other, give both ends only devices that do."),
    row(&[WrongDevice], &[Runs(Ucx)]).fix("Name the right device and port in UCX_NET_DEVICES."),
    row(&[Harmless], &[Runs(Ucx)])
        .check(&["ucx_info -d | grep -E 'Transport|Device'"])
        .fix("Find out why the TCP connection failed; the peer's log may say. If RDMA was meant to carry this, check UCX_TLS and UCX_NET_DEVICES."),
    row(&[ResourceLimit], &[Runs(Psm)])
        .check(&["grep . /sys/class/infiniband/{device}/n*ctxts"])
        .fix("End leftover processes that hold contexts, run fewer ranks on the host, or raise num_user_contexts of the hfi1 module."),

    // Storage
    row(&[TcpFallback], &[Runs(BeeGfs)])
        .check(&["beegfs-net"])
        .fix("Install libbeegfs-ib on the servers, set connUseRDMA = true, and restart the service once the RDMA port is active."),
    row(&[ServerNotResponding, PeerUnreachable], &[Runs(BeeGfs)])
        .check(&["beegfs-net, which lists each server's address and protocol", "rdmatrace probe {peer}", "On {peer}: the BeeGFS service's log, and dmesg"])
        .fix("Restart the server's service if it has stopped. If it runs, and the errors come under load, compare connRDMABufNum and connRDMABufSize with the memory of both ends."),
    row(&[ModuleMismatch], &[Runs(BeeGfs)])
        .fix("Set OFED_INCLUDE_PATH in /etc/beegfs/beegfs-client-autobuild.conf to the headers of the running RDMA stack, and rebuild the client."),
    row(&[NoListener], &[Runs(Nvme)]).fix("On the target, enable an rdma port with this address and service id, and add the subsystem to it. Linux has them in /sys/kernel/config/nvmet/ports."),
    row(&[NoDevice], &[Runs(Nvme)]).fix("Use an address that is configured on an interface of an RDMA device, and load that device's driver first."),
    row(&[ModuleMissing], &[Runs(Nvme)])
        .check(&["modprobe -v -n nvme-rdma, or nvmet-rdma on a target"])
        .fix("Install the module (with MLNX_OFED: mlnx-nvme), or remove its override from /etc/modprobe.d; then load it."),
    row(&[NoListener], &[Runs(Lustre)]).fix("Start LNet on the peer, with an o2ib network on that address: lnetctl net show lists them."),
    row(&[NoDevice], &[Runs(Lustre)])
        .check(&["lnetctl net show; ip address show; rdma link show"])
        .fix("Give LNet an interface of an RDMA device that is up and has an address before LNet starts."),
    row(&[ModuleMissing], &[Runs(Gluster)])
        .check(&["gluster volume info | grep Transport-type"])
        .fix("If a volume uses RDMA, install glusterfs-rdma. Otherwise remove rdma from transport-type in glusterd.vol."),
    row(&[NoListener], &[NotNfs]).fix("Start the service's RDMA listener, or correct the port number."),
    row(&[ModuleMissing], &[NotNfs])
        .check(&["rdmatrace doctor"])
        .fix("Install the module, or remove its override from /etc/modprobe.d; then load it."),
    row(&[TcpFallback], &[NotNfs]).fix("Run rdmatrace doctor where the program runs, and check that its configuration allows RDMA."),

    // Link layers
    row(&[PathBlocked], &[On(InfiniBand)])
        .check(&["On both hosts: rdmatrace doctor; ibstat"])
        .fix("Check that both ports are in one subnet and one partition, and that the subnet manager has routed them."),
    row(&[PathBlocked], &[Adapter])
        .check(&["On both hosts: rdmatrace doctor"])
        .fix("Check the switches between the two: on RoCE, their access lists must pass UDP port 4791, and VLAN and priority must match. An adapter's RDMA packets pass no firewall of the host."),
    row(&[GidMismatch], &[On(InfiniBand)])
        .check(&["ibstat, on both hosts"])
        .fix("Within one InfiniBand subnet, peers are addressed by LID. Remove any GID setting from the program, and check that both ends use InfiniBand ports."),
    row(&[Congestion, PacketLoss], &[On(InfiniBand)])
        .check(&["ibqueryerrors, twice, for the ports whose counters rise"])
        .fix("Look for a link on the path that has errors or runs below its rate (iblinkinfo), or spread the load."),
    row(&[Congestion], &[On(Ethernet)])
        .check(&["rdma statistic show link {device}, twice under load", "ethtool -S {netdev} | grep -E 'prio|pause|discard'"])
        .fix("Check that RDMA's packets travel in the priority that has PFC and ECN, on both hosts and on every switch."),
    row(&[RouteUnresolved], &[On(InfiniBand)]).check(&["sminfo -C {device}"]).fix("Restore the subnet manager, and check that both ports are in one partition."),
    row(&[RouteUnresolved], &[On(Ethernet)]).check(&["ip route get {peer}"]).fix("Add a route to the peer through the RDMA interface."),
    row(&[MtuMismatch], &[On(InfiniBand)]).fix("Use the smaller MTU of the two ports. For IPoIB, set one mode and one MTU on every host."),
    row(&[PortDown], &[On(InfiniBand)]).check(&["ibstat"]).fix("Check the cable and the switch port. Polling means that no link partner answers; Disabled, that the port was switched off."),
    row(&[PortDown], &[On(Ethernet)]).fix("If the interface has been set down: ip link set {netdev} up. Otherwise check the cable and the switch port."),
    row(&[ManagementQpError], &[Driver("rxe")])
        .fix("Stop what uses the device, and unmount what you can. Then: rdma link delete {device} && rdma link add {device} type rxe netdev {netdev}. Under a hung mount that can hang too, and then only a reboot helps."),
    row(&[DeviceFatal, DeviceWarning], &[HasPciAddress]).check(&["dmesg | grep {pci} | tail -50; lspci -vv -s {pci}; devlink health show"]),
];
