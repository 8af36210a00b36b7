//! Completion queues, shared receive queues and QPs.
//!
//! A work request names memory by its key, so one that outlives its region fails and harms nothing.

use std::net::Ipv6Addr;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::sync::Arc;

use rdma_sys::*;
use rdmatrace::model::WcStatus;
use rdmatrace::model::probe::handshake::Window;
use rdmatrace::model::probe::{Failure, TrafficClass};

use super::memory::remote_access;
use super::{ACK_TIMEOUT, Context, Handle, Id, Pd, RETRIES, Region, check, zeroed};

/// The work requests that each of a QP's queues holds.
pub const DEPTH: u32 = 8;

pub struct Cq {
    handle: Handle<ibv_cq>,
    channel: Handle<ibv_comp_channel>,
    _context: Arc<Context>,
}

/// A request that succeeded.
pub struct Completion {
    pub id: u64,
    pub qp: u32,
    /// The length of a message that was received.
    pub received: Option<u32>,
}

impl Cq {
    pub fn new(context: &Arc<Context>, qps: usize) -> Result<Arc<Self>, Failure> {
        let entries = 2 * DEPTH as i32 * qps as i32;
        // SAFETY: the context is kept, and the queue is destroyed before its channel.
        unsafe {
            let raw = ibv_create_comp_channel(context.handle.raw());
            let channel = Handle::new("ibv_create_comp_channel", raw, |raw| {
                _ = ibv_destroy_comp_channel(raw)
            })?;
            let raw = ibv_create_cq(context.handle.raw(), entries, null_mut(), channel.raw(), 0);
            let handle = Handle::new("ibv_create_cq", raw, |raw| _ = ibv_destroy_cq(raw))?;
            Ok(Arc::new(Self { handle, channel, _context: context.clone() }))
        }
    }

    pub fn poll(&self) -> Result<Option<Completion>, Failure> {
        let mut wc = zeroed!(ibv_wc);
        // SAFETY: the queue is live, and there is room for one completion.
        match unsafe { ibv_poll_cq(self.handle.raw(), 1, &mut wc) } {
            0 => Ok(None),
            ..0 => check("ibv_poll_cq", libc::EIO).map(|()| None),
            _ if WcStatus(wc.status) != WcStatus::SUCCESS => {
                Err(Failure::Completion { status: WcStatus(wc.status), vendor_err: wc.vendor_err })
            }
            _ => {
                let received = (wc.opcode & ibv_wc_opcode::IBV_WC_RECV != 0).then_some(wc.byte_len);
                Ok(Some(Completion { id: wc.wr_id, qp: wc.qp_num, received }))
            }
        }
    }

    /// Asks to be woken by the next completion, through the descriptor.
    pub fn arm(&self) -> Result<BorrowedFd<'_>, Failure> {
        // SAFETY: the queue is live, and the descriptor stays open as long as its channel.
        unsafe {
            check("ibv_req_notify_cq", ibv_req_notify_cq(self.handle.raw(), 0))?;
            Ok(BorrowedFd::borrow_raw((*self.channel.raw()).fd))
        }
    }

    /// Takes the wake-up from a descriptor that has become readable.
    pub fn acknowledge(&self) -> Result<(), Failure> {
        let (mut queue, mut context) = (null_mut(), null_mut());
        // SAFETY: the channel is live, and has this one queue.
        unsafe {
            check(
                "ibv_get_cq_event",
                ibv_get_cq_event(self.channel.raw(), &mut queue, &mut context),
            )?;
            ibv_ack_cq_events(queue, 1);
        }
        Ok(())
    }
}

pub struct Srq {
    handle: Handle<ibv_srq>,
    _pd: Arc<Pd>,
}

impl Srq {
    pub fn new(pd: &Arc<Pd>, entries: u32) -> Result<Arc<Self>, Failure> {
        let attr = ibv_srq_attr { max_wr: entries, max_sge: 1, srq_limit: 0 };
        let mut attr = ibv_srq_init_attr { srq_context: null_mut(), attr };
        // SAFETY: the domain is kept.
        let handle = unsafe {
            let raw = ibv_create_srq(pd.handle.raw(), &mut attr);
            Handle::new("ibv_create_srq", raw, |raw| _ = ibv_destroy_srq(raw))
        }?;
        Ok(Arc::new(Self { handle, _pd: pd.clone() }))
    }
}

#[derive(Clone, Copy)]
pub enum Work {
    Send,
    Write(Window),
    Read(Window),
}

/// How a QP reaches its peer, when no connection manager says so.
pub struct Destination {
    pub port: u8,
    pub mtu: u32,
    pub lid: u16,
    /// The source GID's index and the peer's GID, for a global route header.
    pub global: Option<(u8, Ipv6Addr)>,
    pub own_psn: u32,
    pub peer_psn: u32,
    pub class: TrafficClass,
}

/// A reliable connection's QP.
pub struct Qp {
    /// Destroys a QP that rdma_cm made, and then `handle` does nothing.
    _through: Option<(Handle<rdma_cm_id>, Arc<Id>)>,
    handle: Handle<ibv_qp>,
    srq: Option<Arc<Srq>>,
    _parents: (Arc<Cq>, Arc<Pd>),
}

impl Qp {
    pub fn new(pd: &Arc<Pd>, cq: &Arc<Cq>, srq: Option<&Arc<Srq>>) -> Result<Self, Failure> {
        // SAFETY: the domain and the queues are kept.
        let handle = unsafe {
            let raw = ibv_create_qp(pd.handle.raw(), &mut shape(cq, srq));
            Handle::new("ibv_create_qp", raw, |raw| _ = ibv_destroy_qp(raw))
        }?;
        Ok(Self { _through: None, handle, srq: srq.cloned(), _parents: (cq.clone(), pd.clone()) })
    }

    /// A QP that `id` connects. `pd` and `cq` belong to the id's context.
    pub fn through(id: &Arc<Id>, pd: &Arc<Pd>, cq: &Arc<Cq>) -> Result<Self, Failure> {
        const CALL: &str = "rdma_create_qp";
        let raw = id.handle.raw();
        // SAFETY: the id, the domain and the queue are kept, and the id has a QP once this succeeds.
        let (owner, handle) = unsafe {
            check(CALL, rdma_create_qp(raw, pd.handle.raw(), &mut shape(cq, None)))?;
            (
                Handle::new(CALL, raw, |id| rdma_destroy_qp(id))?,
                Handle::new(CALL, (*raw).qp, |_| {})?,
            )
        };
        let _parents = (cq.clone(), pd.clone());
        Ok(Self { _through: Some((owner, id.clone())), handle, srq: None, _parents })
    }

    pub fn number(&self) -> u32 {
        // SAFETY: the QP is live.
        unsafe { (*self.handle.raw()).qp_num }
    }

    /// Takes a new QP to INIT, where receives may be posted.
    pub fn initialise(&self, port: u8, pkey_index: u16) -> Result<(), Failure> {
        use ibv_qp_attr_mask as Mask;
        let attr = ibv_qp_attr {
            qp_state: ibv_qp_state::IBV_QPS_INIT,
            port_num: port,
            pkey_index,
            qp_access_flags: remote_access().0,
            ..zeroed!(ibv_qp_attr)
        };
        let mask = Mask::IBV_QP_PORT | Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_ACCESS_FLAGS;
        self.modify("ibv_modify_qp to INIT", attr, mask)
    }

    /// Takes it from INIT to RTS.
    pub fn connect(&self, to: &Destination, remote_qp: u32) -> Result<(), Failure> {
        use ibv_qp_attr_mask as Mask;
        let mut address = ibv_ah_attr {
            dlid: to.lid,
            port_num: to.port,
            sl: to.class.service_level.unwrap_or(0),
            ..zeroed!(ibv_ah_attr)
        };
        if let Some((index, gid)) = to.global {
            address.is_global = 1;
            address.grh.dgid.raw = gid.octets();
            address.grh.sgid_index = index;
            address.grh.hop_limit = 64;
            address.grh.traffic_class = to.class.tos.unwrap_or(0);
        }
        let receiving = ibv_qp_attr {
            qp_state: ibv_qp_state::IBV_QPS_RTR,
            ah_attr: address,
            path_mtu: to.mtu.trailing_zeros().saturating_sub(7),
            dest_qp_num: remote_qp,
            rq_psn: to.peer_psn,
            max_dest_rd_atomic: 1,
            // 10 ms.
            min_rnr_timer: 20,
            ..zeroed!(ibv_qp_attr)
        };
        let mask = Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN;
        let more =
            Mask::IBV_QP_RQ_PSN | Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER;
        self.modify("ibv_modify_qp to RTR", receiving, mask | more)?;
        let sending = ibv_qp_attr {
            qp_state: ibv_qp_state::IBV_QPS_RTS,
            timeout: ACK_TIMEOUT,
            retry_cnt: RETRIES,
            rnr_retry: RETRIES,
            sq_psn: to.own_psn,
            max_rd_atomic: 1,
            ..zeroed!(ibv_qp_attr)
        };
        let mask = Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
        let more = Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_MAX_QP_RD_ATOMIC;
        self.modify("ibv_modify_qp to RTS", sending, mask | more)
    }

    fn modify(
        &self,
        call: &str,
        mut attr: ibv_qp_attr,
        mask: ibv_qp_attr_mask,
    ) -> Result<(), Failure> {
        let mask = mask | ibv_qp_attr_mask::IBV_QP_STATE;
        // SAFETY: the QP is live.
        check(call, unsafe { ibv_modify_qp(self.handle.raw(), &mut attr, mask.0 as _) })
    }

    /// Posts `length` bytes at `offset` for a message, to the shared queue if there is one.
    pub fn receive(&self, into: &Region, offset: u32, length: u32) -> Result<(), Failure> {
        let mut range = into.range(offset, length);
        let mut request =
            ibv_recv_wr { wr_id: offset.into(), next: null_mut(), sg_list: &mut range, num_sge: 1 };
        // SAFETY: the queue is live, and copies the request before it returns.
        check("ibv_post_recv", unsafe {
            match &self.srq {
                Some(srq) => ibv_post_srq_recv(srq.handle.raw(), &mut request, &mut null_mut()),
                None => ibv_post_recv(self.handle.raw(), &mut request, &mut null_mut()),
            }
        })
    }

    /// The completion's id is `offset`, here and for a receive.
    pub fn post(
        &self,
        work: Work,
        local: &Region,
        offset: u32,
        length: u32,
    ) -> Result<(), Failure> {
        let mut range = local.range(offset, length);
        let (opcode, window) = match work {
            Work::Send => (ibv_wr_opcode::IBV_WR_SEND, None),
            Work::Write(window) => (ibv_wr_opcode::IBV_WR_RDMA_WRITE, Some(window)),
            Work::Read(window) => (ibv_wr_opcode::IBV_WR_RDMA_READ, Some(window)),
        };
        let mut request = ibv_send_wr {
            wr_id: offset.into(),
            sg_list: &mut range,
            num_sge: 1,
            opcode,
            send_flags: ibv_send_flags::IBV_SEND_SIGNALED.0,
            ..zeroed!(ibv_send_wr)
        };
        if let Some(Window { address, key }) = window {
            request.wr.rdma = rdma_t { remote_addr: address, rkey: key };
        }
        // SAFETY: the QP is live, and copies the request before it returns.
        check("ibv_post_send", unsafe {
            ibv_post_send(self.handle.raw(), &mut request, &mut null_mut())
        })
    }
}

fn shape(cq: &Cq, srq: Option<&Arc<Srq>>) -> ibv_qp_init_attr {
    let own = u32::from(srq.is_none());
    ibv_qp_init_attr {
        qp_context: null_mut(),
        send_cq: cq.handle.raw(),
        recv_cq: cq.handle.raw(),
        srq: srq.map_or(null_mut(), |srq| srq.handle.raw()),
        cap: ibv_qp_cap {
            max_send_wr: DEPTH,
            max_recv_wr: own * DEPTH,
            max_send_sge: 1,
            max_recv_sge: own,
            max_inline_data: 0,
        },
        qp_type: ibv_qp_type::IBV_QPT_RC,
        sq_sig_all: 0,
    }
}
