//! rdma-core's libraries and tools, the InfiniBand diagnostics, and perftest.

use super::*;
use crate::model::Cause::*;
use crate::model::fact::Significance::*;

#[rustfmt::skip]
pub const FORMATS: &[Format] = &[
    row(RowKind::Opens(Section::Devinfo), &[
        (r"\bibv_devinfo\b", "# ibv_devinfo"),
    ]),
    failed(Call::Open, &[(r"failed to open device", "Failed to open device")]).under(Section::Devinfo),

    states(Statement::Heading, &[
        (r"\bethtool -s \w", "# ethtool -S eth2"),
        (r"\berrors for 0x[0-9a-f]+ \x22", "Errors for 0x2c90300000001 \"switch-a\""),
        (r"\b(?:ib_(?:write|read|send|atomic)_(?:bw|lat)|ibv_\w+_pingpong)(?:$| -| [a-z0-9])(?:.{0,80}?\b(?:d |ib-dev=){device})?", "# ib_write_bw -d mlx5_0 192.0.2.10"),
    ]),
    states(Statement::Context, &[
        (r"link type : (?:ib|ethernet)\b", " Link type       : IB"),
        (r"\b(?:rx_prio\d_bytes|np_cnp_sent)\b", "     rx_prio3_bytes: 0"),
    ]),
    codes(&[
        (r"\b{counter}(?: ==|[ :=.]+) ?{count}", "GUID 0x2c90300000001 port 7: [SymbolErrorCounter == 1200]"),
    ]),

    // ibstat, ibstatus, ibv_devinfo, rdma link, ibdev2netdev, hca_self_test
    row(RowKind::Opens(Section::Ports), &[
        (r"\bca:? '{device}'", "CA 'mlx5_0'"),
        (r"\bhca_id: {device}", "hca_id: mlx5_0"),
        (r"infiniband device '{device}' port {port}", "Infiniband device 'mlx4_0' port 1 status:"),
        (r"(?:^|: )port:? (?P<port>[1-8]):?(?:$| state)", "Port 1:"),
    ]),
    codes(&[
        (r"(?:^|[^l] )state: (?:\d: )?(?:port_)?{state}", "State: Initializing"),
    ]).under(Section::Ports),
    states(Statement::ListsDevice, &[(r"\bhca_id: {device}", "hca_id: mlx5_0")]),
    states(Statement::Context, &[(r"link[ _]layer: infiniband", "Link layer: InfiniBand")]),
    states(Statement::EthernetPort, &[(r"link[ _]layer: ethernet", "Link layer: Ethernet")]).under(Section::Ports),
    codes(&[
        (r"state: (?:\d: )?{state} phys(?:ical)? state:", "State: Down\nPhysical state: Polling"),
        (r"state: port_{state}", "# ibv_devinfo\nstate: PORT_DOWN"),
        (r"port state of port #\d+ on ca #\d+[^.]*\.+ {state}", "Port State of Port #1 on CA #0 (VPI)..... INIT (InfiniBand)"),
        (r"\b{device}/{port}:? (?:subnet_prefix \S+ lid \d+ sm_lid \d+ lmc \d+ )?state {state} physical_state", "link mlx5_0/1 state DOWN physical_state DISABLED netdev eth2"),
        (r"\b{device} port (?P<port>[1-8]) ==> {netdev} \({state}\)", "mlx5_1 port 1 ==> ib1 (Down)"),
        (r"infiniband/{device}/ports/{port}/state:? ?\d: {state}", "/sys/class/infiniband/mlx5_0/ports/1/state:2: INIT"),
    ]),
    shows(Caution, Hypothesis::possible(LinkErrors, &[]), "The self-test found errors in a port's counters, which may be old.", &[
        (r"error counter check on ca #\d+[^.]*\.+ fail", "Error Counter Check on CA #0 (VPI)...... FAIL"),
    ]),
    shows(Fault, Hypothesis::likely(NoSubnetManager, &[PortDown]), "No subnet manager answers.", &[
        (r"sminfo: iberror: (?:\[pid \d+\] main: )?failed: query", "ibwarn: [77] mad_rpc: _do_madrpc failed\nsminfo: iberror: failed: query"),
    ]),
    shows(Fault, Hypothesis::likely(NoSubnetManager, &[PortDown, WrongDevice]), "The port knows of no subnet manager, as an Ethernet port never does.", &[
        (r"no sm/sa found on port", "ibwarn: [77] sa_get_handle: No SM/SA found on port mlx5_0:1"),
    ]),
    shows(Caution, Hypothesis::possible(WrongDevice, &[NoDevice]), "A port refuses InfiniBand's management packets, as Ethernet ports and virtual functions do.", &[
        (r"client_register for mgmt (?:class )?\d+ failed", "ibwarn: [77] mad_rpc_open_port: client_register for mgmt 1 failed"),
    ]),
    shows(Symptom, Hypothesis::possible(PeerUnreachable, &[NoSubnetManager, PortDown, LinkErrors]), "A management packet got no answer.", &[
        (r"umad \(dr path…bad status 110", "src/query_smp.c:199; umad (DR path slid 0; dlid 0; 0,1,10 Attr 0x11:0) bad status 110; Connection timed out"),
        (r"_do_madrpc failed", "ibwarn: [77] mad_rpc: _do_madrpc failed; dport (Lid 4)"),
    ]),
    shows(Fault, Hypothesis::likely(NoSubnetManager, &[WrongDevice]), "OpenSM could not take its port's management interface, so it does not run.", &[
        (r"\bosm_\w+_bind: err \w{4}: ", "osm_vendor_bind: ERR 5426: Unable to register class 129 version 1"),
        (r"error from osm_opensm_bind", "Error from osm_opensm_bind (0x2A)"),
        (r"perhaps another instance of opensm", "Perhaps another instance of OpenSM is already running"),
    ]),
    shows(Fault, Hypothesis::likely(NoDevice, &[ModuleMissing]), "A diagnostic tool found no such RDMA device.", &[
        (r"sys files not found \(/sys/class/infiniband", "Fatal error:  device '*': sys files not found (/sys/class/infiniband/*/ports)"),
        (r"no local ports detected", "Reading Cached Option File: /etc/rdma/opensm.conf\nNo local ports detected!"),
        (r"ib device can't be found", "ibpanic: [77] main: 'mlx5_9' IB device can't be found: Success"),
    ]),
    shows(Fault, Hypothesis::confirmed(PortDown), "The subnet manager's own port has no link.", &[
        (r"\bsm port is down", "Reading Cached Option File: /etc/rdma/opensm.conf\nSM port is down"),
    ]),
    shows(Fault, Hypothesis::likely(NoSubnetManager, &[PortDown]), "The port has no LID.", &[
        (r"couldn't get local lid", "# ibv_rc_pingpong\nCouldn't get local LID"),
    ]),
    shows(Symptom, Hypothesis::possible(NoDevice, &[ModuleMissing, PortDown]), "A diagnostic tool could not open a management port.", &[
        (r"can't open (?:smi |gsi )?umad port", "ibwarn: [77] mad_rpc_open_port: can't open UMAD port ((null):0)"),
        (r"ibpanic: …stat of ib device", "ibpanic: [77] main: stat of IB device 'mlx5_0' failed: No such file or directory"),
    ]),
    shows(Fault, Hypothesis::likely(ModuleMissing, &[NoDevice]), "The kernel's interface to programs is not loaded.", &[
        (r"is ib_umad module loaded", "ibwarn: [77] umad_init: can't read ABI version (No such file or directory): is ib_umad module loaded?"),
        (r"\bis ib_uverbs (?:module )?loaded", "net_mlx4: cannot list devices, is ib_uverbs loaded?"),
        (r"couldn't read (?:uverbs )?abi version", "librdmacm: Warning: couldn't read ABI version."),
    ]),

    // libibverbs and librdmacm
    shows(Fault, Hypothesis::confirmed(AbiMismatch), "libibverbs or its provider does not speak the kernel driver's version.", &[
        (r"does not support the kernel abi of", "libibverbs: Warning: Driver rxe does not support the kernel ABI of 1 (supports 2 to 2) for device rxe0"),
        (r"kernel abi version \d+ doesn't match", "libibverbs: Fatal: kernel ABI version 7 doesn't match library version 6."),
    ]),
    shows(Fault, Hypothesis::likely(AbiMismatch, &[]), "A program or provider was built for another version of rdma-core.", &[
        (r"version .(?:ibverbs|rdmacm|mlx5|mlx4|\befa)_\w[\w.]*' not found", "./app: libibverbs.so.1: version `IBVERBS_PRIVATE_34' not found"),
        (r"invalid comp_mask", "ibv_exp_query_device: invalid comp_mask !!! (comp_mask = 0xffff valid_mask = 0x1)"),
        (r"\b(?:ibv|mlx5dv)_…inappropriate ioctl", "UCX  ERROR ibv_exp_query_device(mlx5_0) returned 25: Inappropriate ioctl for device"),
        (r"undefined symbol: (?:ibv|verbs|mlx5dv)_", "libmlx5.so.1: undefined symbol: ibv_cmd_reg_dm_mr"),
    ]),
    shows(Caution, Hypothesis::confirmed(ProviderMissing), "The kernel has a device for which libibverbs found no provider.", &[
        (r"no userspace device-specific driver found", "libibverbs: Warning: no userspace device-specific driver found for /sys/class/infiniband_verbs/uverbs0"),
    ]),
    shows(Caution, Hypothesis::possible(ProviderMissing, &[AbiMismatch]), "libibverbs could not load a provider. That matters only if it is the one for this host's adapter.", &[
        (r"warning: couldn't load driver", "libibverbs: Warning: couldn't load driver 'libmlx5-rdmav34.so': cannot open shared object file"),
        (r"couldn't open config directory", "libibverbs: Warning: couldn't open config directory '/etc/libibverbs.d'."),
    ]),
    shows(Caution, Hypothesis::likely(ProviderMissing, &[]), "rdma-core's libraries are not installed where the program looks.", &[
        (r"lib(?:ibverbs|rdmacm|mlx5)\.so[.\d]*: cannot open shared object", "./app: libibverbs.so.1: cannot open shared object file"),
        (r"failed to open libibverbs\.so", "NCCL INFO Failed to open libibverbs.so[.1]"),
    ]),
    shows(Caution, Hypothesis::likely(MemlockLimit, &[]), "The limit on locked memory is too low for RDMA.", &[
        (r"rlimit_memlock is \d+ bytes", "libibverbs: Warning: RLIMIT_MEMLOCK is 32768 bytes."),
    ]),
    failed(Call::Open, &[
        (r"failed to get (?:ib|rdma|infiniband) ?device", "Failed to get IB devices list: Function not implemented"),
        (r"unable to (?:get rdma device list|open rdma device|open /dev/infiniband)", "librdmacm: Fatal: unable to open RDMA device"),
        (r"couldn't get context for", "Couldn't get context for mlx5_0"),
    ]),

    // rping, the pingpong examples and perftest
    shows(LastResort, Hypothesis::possible(PathBlocked, &[GidMismatch, MtuMismatch, WrongDevice]), "The two ends met over TCP and exchanged their addresses, and no result follows: no RDMA message completed, unless the output was cut short.", &[
        (r"remote address: lid 0x\w+, qpn \w+, psn", "  remote address: LID 0x0000, QPN 0x000012, PSN 0x4d5e6f, GID ::ffff:192.0.2.2"),
        (r"#bytes #iterations", " #bytes     #iterations    BW peak[MB/sec]"),
    ]),
    row(RowKind::Opens(Section::Results), &[(r"#bytes #iterations", " #bytes     #iterations    BW peak[MB/sec]")]),
    states(Statement::Over(PathBlocked), &[(r"\b\d+ \d+ \d+\.\d+ \d+\.\d+", " 65536      5000     11021.30     11020.86     0.176334")]).under(Section::Results),
    states(Statement::Over(PathBlocked), &[(r"\d (?:bytes|iters) in [\d.]+ seconds = ", "8192000 bytes in 0.01 seconds = 6900.00 Mbit/sec")]),
    shows(Symptom, Hypothesis::likely(Harmless, &[PeerClosed]), "rping prints this whenever its peer ends the test.", &[
        (r"wait for rdma_read_adv state \d+", "wait for RDMA_READ_ADV state 10"),
    ]),
    codes(&[
        (r"failed status[ -](?:[a-z ]+ \()?{status}\)?:? (?:for )?wr_id(?: \d+ syndrom 0x{vendor_hex})?", " Failed status 12: wr_id 0 syndrom 0x81"),
        (r"port number \d+ state is {state}", "# ib_write_bw\n Port number 1 state is Down"),
    ]),
    shows(Hint, Hypothesis::likely(WrongDevice, &[]), "The program ran on a coprocessor's virtual device, which comes first in the list and reaches no other host.", &[
        (r"device : scif\d", " Dual-port       : OFF        Device         : scif0"),
    ]),
    shows(Hint, Hypothesis::likely(GidMismatch, &[]), "The program uses an empty GID: on RoCE it needs the index of one that holds an address.", &[
        (r"\bgid: 00(?::00){15}", " GID: 00:00:00:00:00:00:00:00:00:00:00:00:00:00:00:00"),
        (r"address: lid 0x0000, qpn \w+, psn \w+[,:] gid ::(?: |$)", "  local address:  LID 0x0000, QPN 0x000011, PSN 0x1a2b3c, GID ::"),
    ]),
    shows(Symptom, Hypothesis::possible(PeerClosed, &[WrongDevice, GidMismatch]), "The other end left before the test began; its own output says why.", &[
        (r"couldn't read(?:/write)? remote address", "ethernet_read_keys: Couldn't read remote address"),
    ]),
    shows(Fault, Hypothesis::likely(NoDevice, &[ProviderMissing, ModuleMissing]), "perftest found no RDMA device.", &[
        (r"did not detect devices", "# ib_write_bw\n Did not detect devices"),
        (r"unable to find the infiniband/roce device", " Unable to find the Infiniband/RoCE device"),
    ]),
    shows(Symptom, Hypothesis::possible(NoListener, &[PeerUnreachable]), "The test's own TCP connection failed before any RDMA: its server may not be running.", &[
        (r"couldn't connect to \S+:18515", "# ib_write_bw 192.0.2.10\nCouldn't connect to 192.0.2.10:18515"),
    ]),
    failed(Call::ResolveAddr, &[(r"received \d+ times addr_error", "# ib_write_bw -R 192.0.2.10\nReceived 10 times ADDR_ERROR")]),
];
