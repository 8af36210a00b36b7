//! The commands that the model answers with more than zeros.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Opcode(pub u16);

impl Opcode {
    pub const QUERY_HCA_CAP: Self = Self(0x100);
    pub const QUERY_ADAPTER: Self = Self(0x101);
    pub const ENABLE_HCA: Self = Self(0x104);
    pub const QUERY_ISSI: Self = Self(0x10a);
    pub const CREATE_MKEY: Self = Self(0x200);
    pub const DESTROY_MKEY: Self = Self(0x202);
    pub const QUERY_SPECIAL_CONTEXTS: Self = Self(0x203);
    pub const CREATE_EQ: Self = Self(0x301);
    pub const DESTROY_EQ: Self = Self(0x302);
    pub const CREATE_CQ: Self = Self(0x400);
    pub const DESTROY_CQ: Self = Self(0x401);
    pub const CREATE_QP: Self = Self(0x500);
    pub const DESTROY_QP: Self = Self(0x501);
    pub const RST2INIT_QP: Self = Self(0x502);
    pub const INIT2RTR_QP: Self = Self(0x503);
    pub const RTR2RTS_QP: Self = Self(0x504);
    pub const TO_ERR_QP: Self = Self(0x507);
    pub const TO_RST_QP: Self = Self(0x50a);
    pub const QUERY_QP: Self = Self(0x50b);
    pub const CREATE_XRC_SRQ: Self = Self(0x705);
    pub const QUERY_VPORT_STATE: Self = Self(0x750);
    pub const QUERY_NIC_VPORT_CONTEXT: Self = Self(0x754);
    pub const MODIFY_NIC_VPORT_CONTEXT: Self = Self(0x755);
    pub const SET_ROCE_ADDRESS: Self = Self(0x761);
    pub const QUERY_HCA_VPORT_CONTEXT: Self = Self(0x762);
    pub const QUERY_HCA_VPORT_GID: Self = Self(0x764);
    pub const QUERY_HCA_VPORT_PKEY: Self = Self(0x765);
    pub const QUERY_VPORT_COUNTER: Self = Self(0x770);
    pub const ALLOC_Q_COUNTER: Self = Self(0x771);
    pub const QUERY_Q_COUNTER: Self = Self(0x773);
    pub const ALLOC_PD: Self = Self(0x800);
    pub const ALLOC_UAR: Self = Self(0x802);
    pub const ACCESS_REG: Self = Self(0x805);
    pub const ALLOC_XRCD: Self = Self(0x80e);
    pub const ALLOC_TRANSPORT_DOMAIN: Self = Self(0x816);
    pub const CREATE_TIR: Self = Self(0x900);
    pub const CREATE_SQ: Self = Self(0x904);
    pub const DESTROY_SQ: Self = Self(0x906);
    pub const CREATE_RQ: Self = Self(0x908);
    pub const MODIFY_RQ: Self = Self(0x909);
    pub const DESTROY_RQ: Self = Self(0x90a);
    pub const CREATE_RMP: Self = Self(0x90c);
    pub const DESTROY_RMP: Self = Self(0x90e);
    pub const CREATE_TIS: Self = Self(0x912);
    pub const CREATE_RQT: Self = Self(0x916);
    pub const CREATE_FLOW_TABLE: Self = Self(0x930);
    pub const CREATE_FLOW_GROUP: Self = Self(0x933);
    pub const ALLOC_FLOW_COUNTER: Self = Self(0x939);
}
