//! What a probe and `serve` say to each other before they use RDMA.
//!
//! Over TCP each sends one frame: the magic, a version byte, a 16-bit length and that much JSON.
//! Through rdma_cm the request's private data is the magic and the version, and the answer adds a
//! window or a refusal.

use std::fmt;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{End, TrafficClass};
pub use crate::compat::handshake::*;

const MAGIC: &[u8] = b"rdmatrace";
const VERSION: u8 = 1;
const LONGEST_BODY: usize = 2048;
const LONGEST_TEXT: usize = 64;

/// The most QPs of one connection.
pub const MOST_QPS: usize = 16;
/// The size of the buffer that `serve` lends a client.
pub const SCRATCH_BYTES: u32 = 64 * 1024;
/// QP and packet sequence numbers have 24 bits.
pub const NUMBER_LIMIT: u32 = 1 << 24;

/// One end's half of a raw verbs connection. Without QPs it only describes that end.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(Debug))]
pub struct Offer {
    pub end: End,
    /// More than one share a receive queue.
    pub qps: Vec<u32>,
    pub psn: u32,
    /// Only `serve` lends memory.
    pub window: Option<Window>,
    /// `serve` answers in the class that the client asks for.
    #[serde(default)]
    pub class: TrafficClass,
}

pub type Answer = Result<Offer, Refusal>;

/// Where the scratch buffer is. It has no `Debug`, since a key is never printed.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(Debug))]
pub struct Window {
    pub address: u64,
    pub key: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "ServeRefusal")]
pub enum Refusal {
    NotAllowed = 1,
    Busy = 2,
    NotUnderstood = 3,
    ForeignGid = 4,
    NoDevice = 5,
    Memlock = 6,
    Unsupported = 7,
    Failed = 8,
}

impl Refusal {
    const ALL: [Self; 8] = [
        Self::NotAllowed,
        Self::Busy,
        Self::NotUnderstood,
        Self::ForeignGid,
        Self::NoDevice,
        Self::Memlock,
        Self::Unsupported,
        Self::Failed,
    ];
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotAllowed => "the client's address is not among those of --allow",
            Self::Busy => "it has as many clients as it admits",
            Self::NotUnderstood => "the request is not in its protocol",
            Self::ForeignGid => "the client's GID is not the address that it connects from",
            Self::NoDevice => "it has no usable RDMA device on that address",
            Self::Memlock => "its locked-memory limit is too low",
            Self::Unsupported => "its device does not support the request",
            Self::Failed => "a verbs call failed there, and its output says which",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Malformed {
    Foreign,
    Version(u8),
    TooLong,
    Invalid,
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Foreign => f.write_str("the other end is not rdmatrace"),
            Self::Version(version) => {
                write!(f, "the other end speaks version {version} of the handshake, not {VERSION}")
            }
            Self::TooLong => write!(f, "the handshake is longer than {LONGEST_BODY} bytes"),
            Self::Invalid => f.write_str("the handshake is not valid"),
        }
    }
}

/// What can travel in a frame.
pub trait Frame: Serialize + DeserializeOwned {
    fn is_valid(&self) -> bool;
}

impl Frame for Offer {
    fn is_valid(&self) -> bool {
        let End { device, link_layer, transport, gid_type, firmware, mtu, .. } = &self.end;
        let optional = [firmware.as_deref(), device.driver.as_deref(), device.netdev.as_deref()]
            .into_iter()
            .flatten();
        let mut texts =
            [&*device.name, link_layer, transport, gid_type].into_iter().chain(optional);
        self.qps.len() <= MOST_QPS
            // QPs 0 and 1 manage the fabric.
            && self.qps.iter().all(|qp| (2..NUMBER_LIMIT).contains(qp))
            && self.psn < NUMBER_LIMIT
 && self.class.service_level < Some(16)
            && [256, 512, 1024, 2048, 4096].contains(mtu)
            && texts.all(|text| text.len() <= LONGEST_TEXT)
    }
}

impl Frame for Answer {
    fn is_valid(&self) -> bool {
        self.as_ref().map_or(true, Offer::is_valid)
    }
}

/// How every frame and all private data start.
pub fn greeting() -> Vec<u8> {
    [MAGIC, &[VERSION]].concat()
}

/// What follows the greeting, or `None` while that is incomplete.
fn after_greeting(bytes: &[u8]) -> Result<Option<&[u8]>, Malformed> {
    match bytes.strip_prefix(MAGIC) {
        Some([VERSION, rest @ ..]) => Ok(Some(rest)),
        Some([other, ..]) => Err(Malformed::Version(*other)),
        _ if MAGIC.starts_with(bytes) => Ok(None),
        _ => Err(Malformed::Foreign),
    }
}

pub fn frame(message: &impl Frame) -> Vec<u8> {
    let body = serde_json::to_vec(message).unwrap_or_default();
    let length = u16::try_from(body.len()).unwrap_or(u16::MAX);
    [greeting(), length.to_be_bytes().to_vec(), body].concat()
}

/// The message at the start of `bytes`, or `None` while more is needed.
pub fn parse<M: Frame>(bytes: &[u8]) -> Result<Option<M>, Malformed> {
    let Some((length, rest)) = after_greeting(bytes)?.and_then(<[u8]>::split_first_chunk) else {
        return Ok(None);
    };
    let length = usize::from(u16::from_be_bytes(*length));
    if length > LONGEST_BODY {
        return Err(Malformed::TooLong);
    }
    let read = |body| serde_json::from_slice(body).ok().filter(M::is_valid);
    rest.get(..length).map(|body| read(body).ok_or(Malformed::Invalid)).transpose()
}

/// `serve`'s private data.
pub fn private_answer(answer: Result<Window, Refusal>) -> Vec<u8> {
    let rest = match answer {
        Ok(window) => [&[0][..], &window.address.to_be_bytes(), &window.key.to_be_bytes()].concat(),
        Err(refusal) => vec![refusal as u8],
    };
    [greeting(), rest].concat()
}

/// Reads [`private_answer`], which the transport may have padded.
pub fn parse_private(bytes: &[u8]) -> Option<Result<Window, Refusal>> {
    match after_greeting(bytes).ok()??.split_first()? {
        (0, rest) => {
            let (address, rest) = rest.split_first_chunk()?;
            let key = u32::from_be_bytes(*rest.first_chunk()?);
            Some(Ok(Window { address: u64::from_be_bytes(*address), key }))
        }
        (&code, _) => Refusal::ALL.into_iter().find(|refusal| *refusal as u8 == code).map(Err),
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn offers() -> impl Strategy<Value = Offer> {
        let firmware = vec(any::<char>(), 0..=LONGEST_TEXT / 4).prop_map(String::from_iter);
        let window = any::<Option<(u64, u32)>>();
        (vec(2..NUMBER_LIMIT, 0..=MOST_QPS), 0..NUMBER_LIMIT, window, firmware).prop_map(
            |(qps, psn, window, firmware)| Offer {
                class: TrafficClass::default(),
                end: End { firmware: Some(firmware), ..End::sample() },
                qps,
                psn,
                window: window.map(|(address, key)| Window { address, key }),
            },
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(4791),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_frame_is_read_once_it_is_whole(offer in offers(), cut in any::<Index>()) {
            let bytes = frame(&offer);
            prop_assert_eq!(parse::<Offer>(&bytes[..cut.index(bytes.len())]), Ok(None));
            prop_assert_eq!(parse(&bytes), Ok(Some(offer)));
        }

        #[test]
        fn a_damaged_frame_stays_within_bounds(
            offer in offers(),
            damage in vec((any::<Index>(), prop_oneof![any::<u8>(), b'0'..=b'9']), 1..4),
        ) {
            let mut bytes = frame(&offer);
            for (place, byte) in damage {
                *place.get_mut(&mut bytes) = byte;
            }
            bytes.resize(greeting().len() + 2 + LONGEST_BODY, b' ');
            match parse::<Offer>(&bytes) {
                Ok(Some(read)) => {
                    prop_assert!(read.qps.len() <= 16 && read.end.mtu.is_power_of_two());
                    prop_assert!(read.qps.iter().chain([&read.psn]).all(|number| number >> 24 == 0));
                }
                Ok(None) => prop_assert!(false, "it waits for more than the longest frame"),
                Err(_) => {}
            }
        }

        #[test]
        fn garbage_is_never_a_message(garbage in vec(any::<u8>(), 1..200)) {
            prop_assert_eq!(parse::<Answer>(&garbage).ok().flatten(), None);
            prop_assert_eq!(parse_private(&garbage), None);
            prop_assert_eq!(parse::<Offer>(&[greeting(), garbage].concat()).ok().flatten(), None);
        }

        #[test]
        fn private_data_survives_padding(address: u64, key: u32, padding in 0..150_usize) {
            for answer in Refusal::ALL.map(Err).into_iter().chain([Ok(Window { address, key })]) {
                let padded = [private_answer(answer), vec![0; padding]].concat();
                prop_assert_eq!(parse_private(&padded), Some(answer));
            }
        }
    }

    #[test]
    fn what_is_out_of_bounds_is_refused_at_once() {
        let read = |bytes: &[u8]| parse::<Offer>(bytes);
        assert_eq!(read(b"G"), Err(Malformed::Foreign));
        assert_eq!(read(b"rdmatrace\x02"), Err(Malformed::Version(2)));
        assert_eq!(read(b"rdmatrace\x01\x08\x01"), Err(Malformed::TooLong));
        let good = Offer {
            end: End::sample(),
            qps: vec![17],
            psn: 0,
            window: None,
            class: TrafficClass::default(),
        };
        for bad in [
            Offer { qps: vec![17; MOST_QPS + 1], ..good.clone() },
            Offer { qps: vec![1], ..good.clone() },
            Offer { psn: NUMBER_LIMIT, ..good.clone() },
            Offer { end: End { mtu: 1500, ..End::sample() }, ..good.clone() },
            Offer { end: End { gid_type: "x".repeat(65), ..End::sample() }, ..good.clone() },
        ] {
            assert_eq!(read(&frame(&bad)), Err(Malformed::Invalid));
        }
    }
}
