//! What the adapter says it can do. DEVX, on-demand paging, the e-switch and striding RQs are off.

use crate::field::{Field, Part, bits};
use crate::port::Link;

/// Its name in `mlx5_ifc.h`, its place and its value.
type Capability = (&'static str, Field, u32);

/// mlx5_ib does not load without `xrc`, nor accept a connection without `atomic`. The model has neither.
const GENERAL: &[Capability] = &[
    ("log_max_srq_sz", bits(0x80, 8), 15),
    ("log_max_qp_sz", bits(0x88, 8), 15),
    ("log_max_qp", bits(0x9b, 5), 18),
    ("log_max_srq", bits(0xab, 5), 16),
    ("log_max_cq_sz", bits(0xc8, 8), 22),
    ("log_max_cq", bits(0xdb, 5), 16),
    ("log_max_eq_sz", bits(0xe0, 8), 22),
    ("log_max_mkey", bits(0xea, 6), 24),
    ("log_max_eq", bits(0xfc, 4), 6),
    ("log_max_mrw_sz", bits(0x109, 7), 64),
    ("log_max_klm_list_size", bits(0x11a, 6), 16),
    ("log_max_ra_req_qp", bits(0x14a, 6), 4),
    ("log_max_ra_res_qp", bits(0x15a, 6), 4),
    ("out_of_seq_cnt", bits(0x180, 1), 1),
    ("vport_counters", bits(0x181, 1), 1),
    ("retransmission_q_counters", bits(0x182, 1), 1),
    ("max_qp_cnt", bits(0x186, 10), 255),
    ("local_ca_ack_delay", bits(0x1ab, 5), 16),
    ("port_module_event", bits(0x1b0, 1), 1),
    ("enhanced_error_q_counters", bits(0x1b1, 1), 1),
    ("num_ports", bits(0x1b8, 8), 1),
    ("log_max_msg", bits(0x1c3, 5), 30),
    ("temp_warn_event", bits(0x1d0, 1), 1),
    ("cqe_version", bits(0x1fc, 4), 1),
    ("atomic", bits(0x21e, 1), 1),
    ("xrc", bits(0x23c, 1), 1),
    ("ud", bits(0x23d, 1), 1),
    ("rc", bits(0x23f, 1), 1),
    ("uar_sz", bits(0x24a, 6), 5),
    ("log_pg_sz", bits(0x258, 8), 12),
    ("bf", bits(0x260, 1), 1),
    ("log_bf_reg_size", bits(0x26b, 5), 9),
    ("max_wqe_sz_sq", bits(0x290, 16), 1024),
    ("max_wqe_sz_rq", bits(0x2b0, 16), 512),
    ("log_max_pd", bits(0x32b, 5), 16),
    ("device_frequency_mhz", bits(0x4c0, 32), 156),
    ("device_frequency_khz", bits(0x4e0, 32), 156_250),
];

/// With this the driver asks about the port in commands, and not in management datagrams.
const GENERAL_INFINIBAND: &[Capability] = &[("ib_virt", bits(0x1a2, 1), 1)];

const GENERAL_ROCE: &[Capability] = &[
    ("roce_accl", bits(0x149, 1), 1),
    ("cc_query_allowed", bits(0x161, 1), 1),
    ("nic_flow_table", bits(0x1a6, 1), 1),
    ("port_type", bits(0x1b6, 2), 1),
    ("eth_net_offloads", bits(0x21c, 1), 1),
    ("roce", bits(0x21d, 1), 1),
    ("cq_moderation", bits(0x222, 1), 1),
    ("log_max_transport_domain", bits(0x323, 5), 16),
    ("log_max_rq", bits(0x363, 5), 16),
    ("log_max_sq", bits(0x36b, 5), 16),
    ("log_max_tir", bits(0x373, 5), 16),
    ("log_max_tis", bits(0x37b, 5), 16),
    ("log_max_rqt_size", bits(0x393, 5), 11),
    ("log_max_wq_sz", bits(0x3db, 5), 15),
    ("log_max_vlan_list", bits(0x3eb, 5), 12),
    ("log_max_current_mc_list", bits(0x3f3, 5), 7),
    ("log_max_current_uc_list", bits(0x3fb, 5), 7),
];

/// The driver makes no network interface without these.
const ETHERNET_OFFLOADS: &[Capability] = &[
    ("csum_cap", bits(0x00, 1), 1),
    ("vlan_cap", bits(0x01, 1), 1),
    ("self_lb_en_modifiable", bits(0x08, 1), 1),
    ("max_lso_cap", bits(0x0b, 5), 18),
    ("wqe_inline_mode", bits(0x12, 2), 2),
    ("rss_ind_tbl_cap", bits(0x14, 4), 4),
];

const ATOMICS: &[Capability] =
    &[("atomic_operations", bits(0x90, 16), 3), ("atomic_size_qp", bits(0xb0, 16), 8)];

const ROCE: &[Capability] = &[
    ("l3_type", bits(0x8c, 4), 6),
    ("roce_version", bits(0x98, 8), 5),
    ("r_roce_dest_udp_port", bits(0xb0, 16), 4791),
    ("r_roce_max_src_udp_port", bits(0xc0, 16), 0xffff),
    ("r_roce_min_src_udp_port", bits(0xd0, 16), 0xc000),
    ("roce_address_table_size", bits(0xf0, 16), 16),
];

const RECEIVE_FLOW_TABLES: &[Capability] = &[
    ("ft_support", bits(0x200, 1), 1),
    ("flow_modify_en", bits(0x203, 1), 1),
    ("modify_root", bits(0x204, 1), 1),
    ("identified_miss_table_mode", bits(0x205, 1), 1),
    ("flow_table_modify", bits(0x206, 1), 1),
    ("log_max_ft_size", bits(0x222, 6), 20),
    ("max_ft_level", bits(0x238, 8), 255),
    ("log_max_ft_num", bits(0x278, 8), 16),
];

/// Answers QUERY_HCA_CAP. The current values are the maximum ones.
pub fn query(link: Link, input: &[u8], output: &mut [u8]) {
    const GROUP: Field = bits(0x30, 15);
    const CAPABILITIES: Part = Part(16);
    let tables: &[&[Capability]] = match (GROUP.get(input), link) {
        (0, Link::InfiniBand) => &[GENERAL, GENERAL_INFINIBAND],
        (0, Link::Roce) => &[GENERAL, GENERAL_ROCE],
        (1, _) => &[ETHERNET_OFFLOADS],
        (3, _) => &[ATOMICS],
        (4, _) => &[ROCE],
        (7, _) => &[RECEIVE_FLOW_TABLES],
        _ => &[],
    };
    for (_name, field, value) in tables.concat() {
        field.set(CAPABILITIES.of_mut(output), value);
    }
}
