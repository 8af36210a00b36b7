//! The numbers that the kernel and devices report, with their names. An unknown one keeps its number.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A number, and its constant's name without the prefix.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Code {
    code: u32,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    name: Option<&'static str>,
}

macro_rules! codes {
    ($(#[$doc:meta])* $kind:ident { $($number:literal $name:ident $meaning:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $kind(pub u32);

        impl $kind {
            $(pub const $name: Self = Self($number);)*
            /// Every value that has a name.
            pub const KNOWN: &[Self] = &[$(Self::$name),*];

            pub fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($number => Some(stringify!($name)),)*
                    _ => None,
                }
            }

            /// What it means, as a clause.
            pub fn meaning(self) -> &'static str {
                match self.0 {
                    $($number => $meaning,)*
                    _ => "a code that this version does not know",
                }
            }

            /// The value of that name, in any case.
            pub fn named(name: &str) -> Option<Self> {
                Self::KNOWN.iter().copied().find(|code| code.name().is_some_and(|own| own.eq_ignore_ascii_case(name)))
            }

            /// Name, number and meaning: `RETRY_EXC_ERR (12), the peer did not ...`.
            pub fn explained(self) -> String {
                self.explanation().to_string()
            }

            /// The same, for a caller that has a text to add it to.
            pub(crate) fn explanation(self) -> impl fmt::Display {
                let name = self.name().unwrap_or("unknown");
                fmt::from_fn(move |f| write!(f, "{name} ({}), {}", self.0, self.meaning()))
            }
        }

        /// The name, or the number if it has none.
        impl fmt::Display for $kind {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self.name() {
                    Some(name) => f.pad(name),
                    None => self.0.fmt(f),
                }
            }
        }

        impl Serialize for $kind {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                Code { code: self.0, name: self.name() }.serialize(serializer)
            }
        }

        impl<'de> Deserialize<'de> for $kind {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Code::deserialize(deserializer).map(|read| Self(read.code))
            }
        }

        impl JsonSchema for $kind {
            fn schema_name() -> Cow<'static, str> {
                Code::schema_name()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                Code::json_schema(generator)
            }
        }
    };
}

codes! {
    /// A work completion's status: `enum ib_wc_status`.
    WcStatus {
        0 SUCCESS "the request succeeded",
        1 LOC_LEN_ERR "the message was longer than the local buffer or the port allows",
        2 LOC_QP_OP_ERR "the local adapter found the request inconsistent with its QP",
        3 LOC_EEC_OP_ERR "the request was inconsistent with its end-to-end context",
        4 LOC_PROT_ERR "a local buffer is not covered by its memory registration",
        5 WR_FLUSH_ERR "the request was discarded because its QP was already in error",
        6 MW_BIND_ERR "a memory window or fast registration could not be bound",
        7 BAD_RESP_ERR "the peer sent an unexpected response",
        8 LOC_ACCESS_ERR "an incoming write was not allowed into the local buffer",
        9 REM_INV_REQ_ERR "the peer rejected the request as invalid",
        10 REM_ACCESS_ERR "the peer refused access to its memory",
        11 REM_OP_ERR "the peer could not complete the request",
        12 RETRY_EXC_ERR "the peer acknowledged neither the request nor any retry",
        13 RNR_RETRY_EXC_ERR "the peer had no receive posted through every retry",
        14 LOC_RDD_VIOL_ERR "the reliable datagram domain did not match",
        15 REM_INV_RD_REQ_ERR "the peer rejected a reliable datagram request",
        16 REM_ABORT_ERR "the peer aborted the operation",
        17 INV_EECN_ERR "the end-to-end context number was invalid",
        18 INV_EEC_STATE_ERR "the end-to-end context was in the wrong state",
        19 FATAL_ERR "the adapter hit a fatal error",
        20 RESP_TIMEOUT_ERR "no response came in time",
        21 GENERAL_ERR "the adapter reported an error of no other kind",
    }
}

codes! {
    /// The commands of mlx5's firmware that verbs calls use most.
    FirmwareOpcode {
        0x200 CREATE_MKEY "register memory",
        0x400 CREATE_CQ "create a CQ",
        0x500 CREATE_QP "create a QP",
        0x501 DESTROY_QP "destroy a QP",
        0x502 RST2INIT_QP "move a QP to INIT",
        0x503 INIT2RTR_QP "move a QP to RTR",
        0x504 RTR2RTS_QP "move a QP to RTS",
        0x50b QUERY_QP "query a QP",
        0x800 ALLOC_PD "allocate a protection domain",
        0x802 ALLOC_UAR "allocate a doorbell page",
        0x805 ACCESS_REG "access a register",
        0x90c CREATE_RMP "create a shared receive queue",
    }
}

codes! {
    /// Why mlx5's firmware refused a command.
    FirmwareStatus {
        0x01 INT_ERR "it had an internal error",
        0x02 BAD_OP_ERR "it does not support the command",
        0x03 BAD_PARAM_ERR "a parameter is unsupported or out of range",
        0x04 BAD_SYS_STATE_ERR "the adapter is in the wrong state",
        0x05 BAD_RES_ERR "a resource that the command names is invalid",
        0x06 RES_BUSY "a resource is busy",
        0x07 NOT_READY "it is not ready",
        0x08 LIM_ERR "one of the adapter's limits is reached",
        0x09 BAD_RES_STATE_ERR "a resource is in the wrong state",
        0x0a IX_ERR "an index is out of range",
        0x0f NO_RES_ERR "it has no resources left",
        0x10 BAD_QP_STATE_ERR "the QP is in the wrong state",
        0x30 BAD_PKT_ERR "a management packet is invalid",
        0x40 BAD_SIZE_OUTS_CQES_ERR "the CQ holds more completions than its new size",
        0x50 BAD_INP_LEN_ERR "the command has the wrong length",
        0x51 BAD_OUTP_LEN_ERR "the room for the answer has the wrong length",
    }
}

codes! {
    /// `enum ib_qp_state`.
    QpState {
        0 RESET "new or reset",
        1 INIT "set up, not connected",
        2 RTR "ready to receive",
        3 RTS "ready to send",
        4 SQD "send queue drained",
        5 SQE "send queue in error",
        6 ERR "in error, so every request is flushed",
    }
}

codes! {
    /// `enum ib_qp_type`.
    QpType {
        0 SMI "subnet management",
        1 GSI "general services, which carry connection set-up",
        2 RC "reliable connection",
        3 UC "unreliable connection",
        4 UD "unreliable datagram",
        8 RAW_PACKET "raw Ethernet",
        9 XRC_INI "extended reliable connection, initiator",
        10 XRC_TGT "extended reliable connection, target",
        255 DRIVER "specific to the driver",
    }
}

codes! {
    /// `enum rdma_cm_event_type`.
    CmEvent {
        0 ADDR_RESOLVED "the peer's address was resolved",
        1 ADDR_ERROR "the peer's address could not be resolved",
        2 ROUTE_RESOLVED "a path to the peer was found",
        3 ROUTE_ERROR "no path to the peer was found",
        4 CONNECT_REQUEST "a peer asks to connect",
        5 CONNECT_RESPONSE "the peer accepted",
        6 CONNECT_ERROR "the connection could not be set up",
        7 UNREACHABLE "the peer never answered the connection request",
        8 REJECTED "the peer rejected the connection",
        9 ESTABLISHED "the connection is up",
        10 DISCONNECTED "the connection was closed",
        11 DEVICE_REMOVAL "the connection's device is being removed",
        12 MULTICAST_JOIN "a multicast group was joined",
        13 MULTICAST_ERROR "a multicast group was lost or could not be joined",
        14 ADDR_CHANGE "the interface under the connection changed its address",
        15 TIMEWAIT_EXIT "the closed connection's QP may be used again",
    }
}

codes! {
    /// `enum rdma_cm_state`.
    CmState {
        0 IDLE "unused",
        1 ADDR_QUERY "resolving the address",
        2 ADDR_RESOLVED "address resolved",
        3 ROUTE_QUERY "resolving the route",
        4 ROUTE_RESOLVED "route resolved",
        5 CONNECT "connecting or connected",
        6 DISCONNECT "closed",
        7 ADDR_BOUND "bound",
        8 LISTEN "listening",
        9 DEVICE_REMOVAL "its device is being removed",
        10 DESTROYING "being destroyed",
    }
}

codes! {
    /// Why an InfiniBand or RoCE peer rejected a connection: `enum ib_cm_rej_reason`.
    RejectReason {
        1 NO_QP "the peer has no QP to spare",
        2 NO_EEC "the peer has no end-to-end context to spare",
        3 NO_RESOURCES "the peer is out of resources",
        4 TIMEOUT "the other end gave up waiting",
        5 UNSUPPORTED "the peer does not support the request",
        6 INVALID_COMM_ID "the peer does not know this connection",
        7 INVALID_COMM_INSTANCE "the peer does not know this instance of the connection",
        8 INVALID_SERVICE_ID "nothing listens on that port",
        9 INVALID_TRANSPORT_TYPE "the peer does not offer that kind of QP",
        10 STALE_CONN "the peer still holds an earlier connection to this QP",
        11 RDC_NOT_EXIST "the reliable datagram channel does not exist",
        12 INVALID_GID "the peer does not accept the path's GID",
        13 INVALID_LID "the peer does not accept the path's LID",
        14 INVALID_SL "the peer does not accept the path's service level",
        15 INVALID_TRAFFIC_CLASS "the peer does not accept the path's traffic class",
        16 INVALID_HOP_LIMIT "the peer does not accept the path's hop limit",
        17 INVALID_PACKET_RATE "the peer does not accept the path's rate",
        18 INVALID_ALT_GID "the peer does not accept the alternate GID",
        19 INVALID_ALT_LID "the peer does not accept the alternate LID",
        20 INVALID_ALT_SL "the peer does not accept the alternate service level",
        21 INVALID_ALT_TRAFFIC_CLASS "the peer does not accept the alternate traffic class",
        22 INVALID_ALT_HOP_LIMIT "the peer does not accept the alternate hop limit",
        23 INVALID_ALT_PACKET_RATE "the peer does not accept the alternate rate",
        24 PORT_CM_REDIRECT "the peer redirects to another port and connection manager",
        25 PORT_REDIRECT "the peer redirects to another port",
        26 INVALID_MTU "the peer does not accept the path's MTU",
        27 INSUFFICIENT_RESP_RESOURCES "the peer allows fewer outstanding reads",
        28 CONSUMER_DEFINED "the service on the peer refused",
        29 INVALID_RNR_RETRY "the peer does not accept the RNR retry count",
        30 DUPLICATE_LOCAL_COMM_ID "the connection's id is already in use",
        31 INVALID_CLASS_VERSION "the peer speaks another version of the protocol",
        32 INVALID_FLOW_LABEL "the peer does not accept the flow label",
        33 INVALID_ALT_FLOW_LABEL "the peer does not accept the alternate flow label",
        35 VENDOR_OPTION_NOT_SUPPORTED "the peer does not support a vendor option",
    }
}

codes! {
    /// `enum ib_event_type`.
    AsyncEvent {
        0 CQ_ERR "a completion queue overran or failed",
        1 QP_FATAL "the QP failed and cannot report it by a completion",
        2 QP_REQ_ERR "the peer sent an invalid request",
        3 QP_ACCESS_ERR "the peer asked for memory that it may not access",
        4 COMM_EST "the first packet arrived",
        5 SQ_DRAINED "the send queue is drained",
        6 PATH_MIG "the connection moved to its alternate path",
        7 PATH_MIG_ERR "the connection could not move to its alternate path",
        8 DEVICE_FATAL "the adapter failed",
        9 PORT_ACTIVE "the port is up",
        10 PORT_ERR "the port is down",
        11 LID_CHANGE "the port's LID changed",
        12 PKEY_CHANGE "the port's P_Key table changed",
        13 SM_CHANGE "another subnet manager took over",
        14 SRQ_ERR "a shared receive queue failed",
        15 SRQ_LIMIT_REACHED "a shared receive queue runs low",
        16 QP_LAST_WQE_REACHED "the QP takes no more from its shared receive queue",
        17 CLIENT_REREGISTER "the subnet manager asks clients to register again",
        18 GID_CHANGE "the port's GID table changed",
        19 WQ_FATAL "a work queue failed",
    }
}

codes! {
    /// `enum ib_port_state`.
    PortState {
        0 NOP "unknown",
        1 DOWN "there is no link",
        2 INIT "the link is up, but no subnet manager has set the port up",
        3 ARMED "the subnet manager has not activated the port",
        4 ACTIVE "the port carries traffic",
        5 ACTIVE_DEFER "the port is recovering from a link error",
    }
}

codes! {
    /// A port's physical state: `enum ib_port_phys_state`.
    PhysState {
        1 SLEEP "asleep",
        2 POLLING "looking for a link partner",
        3 DISABLED "switched off",
        4 TRAINING "negotiating with its partner",
        5 LINK_UP "connected",
        6 LINK_ERROR_RECOVERY "recovering from errors",
        7 PHY_TEST "under test",
    }
}

codes! {
    /// A Linux error number, always positive. Its meaning is the C library's wording.
    Errno {
        1 EPERM "Operation not permitted",
        2 ENOENT "No such file or directory",
        4 EINTR "Interrupted system call",
        5 EIO "Input/output error",
        6 ENXIO "No such device or address",
        7 E2BIG "Argument list too long",
        9 EBADF "Bad file descriptor",
        11 EAGAIN "Resource temporarily unavailable",
        12 ENOMEM "Cannot allocate memory",
        13 EACCES "Permission denied",
        14 EFAULT "Bad address",
        16 EBUSY "Device or resource busy",
        17 EEXIST "File exists",
        19 ENODEV "No such device",
        22 EINVAL "Invalid argument",
        23 ENFILE "Too many open files in system",
        24 EMFILE "Too many open files",
        25 ENOTTY "Inappropriate ioctl for device",
        28 ENOSPC "No space left on device",
        32 EPIPE "Broken pipe",
        34 ERANGE "Numerical result out of range",
        38 ENOSYS "Function not implemented",
        61 ENODATA "No data available",
        62 ETIME "Timer expired",
        70 ECOMM "Communication error on send",
        71 EPROTO "Protocol error",
        75 EOVERFLOW "Value too large for defined data type",
        90 EMSGSIZE "Message too long",
        93 EPROTONOSUPPORT "Protocol not supported",
        95 EOPNOTSUPP "Operation not supported",
        97 EAFNOSUPPORT "Address family not supported by protocol",
        98 EADDRINUSE "Address already in use",
        99 EADDRNOTAVAIL "Cannot assign requested address",
        100 ENETDOWN "Network is down",
        101 ENETUNREACH "Network is unreachable",
        102 ENETRESET "Network dropped connection on reset",
        103 ECONNABORTED "Software caused connection abort",
        104 ECONNRESET "Connection reset by peer",
        105 ENOBUFS "No buffer space available",
        107 ENOTCONN "Transport endpoint is not connected",
        108 ESHUTDOWN "Cannot send after transport endpoint shutdown",
        110 ETIMEDOUT "Connection timed out",
        111 ECONNREFUSED "Connection refused",
        112 EHOSTDOWN "Host is down",
        113 EHOSTUNREACH "No route to host",
        115 EINPROGRESS "Operation now in progress",
        121 EREMOTEIO "Remote I/O error",
        125 ECANCELED "Operation canceled",
    }
}

impl Errno {
    /// The error in a kernel function's result, if it is one.
    pub fn of_result(result: i32) -> Option<Self> {
        (result < 0).then_some(Self(result.unsigned_abs()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_code_is_its_number_and_name() {
        assert_eq!(json!(WcStatus(12)), json!({"code": 12, "name": "RETRY_EXC_ERR"}));
        assert_eq!(json!(RejectReason(28)), json!({"code": 28, "name": "CONSUMER_DEFINED"}));
    }

    #[test]
    fn an_unknown_code_keeps_its_number() {
        assert_eq!(json!(WcStatus(99)), json!({"code": 99}));
        assert_eq!(
            serde_json::from_value::<WcStatus>(json!({"code": 99, "name": "NEW"})).unwrap(),
            WcStatus(99)
        );
    }
}
