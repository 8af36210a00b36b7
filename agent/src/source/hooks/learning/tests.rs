use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use rdmatrace_records::learnable;

use super::*;
use crate::model::Request;
use crate::source::netlink::{attribute, request};

const QP: u64 = 0xffff_8880_0010_0000;
const DEVICE: u64 = 0xffff_8880_0020_0000;
const RESOURCE_AT: usize = 200;

fn put(bytes: &mut [u8], offset: usize, value: &[u8]) {
    bytes[offset..][..value.len()].copy_from_slice(value);
}

/// A kernel QP on port 1, whose type is at 112 and whose port is at 120.
fn qp(num: u32, qp_type: u8, num_at: usize) -> Sample {
    let mut sample = Sample::zeroed();
    (sample.start, sample.resource, sample.device) = (QP, QP + RESOURCE_AT as u64, DEVICE);
    let device = [attribute(1, &[0; 4]), attribute(2, b"mlx5_0\0")].concat();
    sample.message.fill(0x77);
    put(&mut sample.message, 0, &request(5 << 10 | 10, false, &device));
    let attributes = [
        attribute(3, &1_u32.to_ne_bytes()),
        attribute(21, &num.to_ne_bytes()),
        attribute(26, &[qp_type]),
        attribute(27, &[3]),
        attribute(29, b"ib_core\0"),
    ]
    .concat();
    put(&mut sample.attributes, 0, &attributes);
    sample.attributes_length = attributes.len() as u64;
    put(&mut sample.object, 0, &DEVICE.to_ne_bytes());
    put(&mut sample.object, 64, &QP.to_ne_bytes());
    put(&mut sample.object, num_at, &num.to_ne_bytes());
    (sample.object[112], sample.object[120]) = (qp_type, 1);
    put(&mut sample.object, RESOURCE_AT + 24, &(sample.resource + 24).to_ne_bytes());
    put(&mut sample.owners[6].name, 0, b"ib_core");
    put(&mut sample.device_bytes, 1000, b"mlx5_0");
    put(&mut sample.device_bytes, 1600, b"node123 mlx5_0");
    sample
}

#[test]
fn a_field_is_learnt_only_when_one_offset_is_left() {
    let mut learner = Learner::default();
    let offsets = |learner: &Learner| {
        [DeviceName, ResourceModule, QpSelf, QpNum, QpKind, QpPort].map(|it| learner.offset(it))
    };
    assert_eq!(learner.take(&qp(1, 1, 104)), []);
    assert_eq!(offsets(&learner), [Some(1000), Some(48), Some(64), None, None, None]);
    assert_eq!(learner.take(&qp(17, 2, 104)), []);
    assert_eq!(offsets(&learner), [1000, 48, 64, 104, 112, 120].map(Some));
    // No connected QP has shown its attributes.
    assert_eq!(learner.offset(AttrState), None);

    learner.forget("ib_core");
    assert_eq!(offsets(&learner), [None; 6]);
}

#[test]
fn a_sample_that_contradicts_an_offset_refutes_it_for_good() {
    let mut learner = Learner::default();
    learner.take(&qp(17, 2, 104));
    assert!(learner.take(&qp(18, 2, 96)).contains(&QpNum));
    learner.take(&qp(19, 2, 104));
    assert_eq!(learner.offset(QpNum), None);
}

#[test]
fn a_drivers_own_qp_and_a_copy_of_the_wrong_thing_refute_nothing() {
    let mut umr = qp(20, 0, 104);
    put(&mut umr.object, 112, &0x1000_u32.to_ne_bytes());
    let mut other_device = Sample { device: DEVICE + 4096, ..qp(21, 2, 104) };
    put(&mut other_device.device_bytes, 1000, b"mlx5_1");
    let mut too_early = Sample { start: QP - 8, ..qp(22, 2, 104) };
    too_early.object.rotate_right(8);

    let mut learner = Learner::default();
    for sample in [qp(17, 2, 104), umr, other_device, too_early] {
        assert_eq!(learner.take(&sample), []);
    }
    assert_eq!([QpNum, QpKind].map(|field| learner.offset(field)), [Some(104), Some(112)]);
}

#[test]
fn no_sample_causes_a_panic() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..2000 {
        let (mut sample, mut learner) = (qp(17, 2, 104), Learner::default());
        let bytes = bytemuck::bytes_of_mut(&mut sample);
        for _ in 0..4 {
            bytes[random.usize(..240)] = random.u8(..);
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
        }
        learner.take(&sample);
        assert!(learner.offset(QpNum).is_none_or(|it| (it as usize) < sample.object.len()));
    }
}

#[test]
fn listings_are_asked_for_only_while_they_can_teach_and_ever_more_seldom() {
    let (mut listings, start) = (Listings::default(), Instant::now());
    listings.note_learnable(learnable::CONNECTED_QP | learnable::PROGRAMS_QP, &|_| false);
    listings.note_learnable(learnable::PROGRAMS_QP, &|fields| fields == [SrqResource]);
    listings.note_connection(&|_| false);
    assert_eq!(listings.next(start), None);

    let asked = (0..600).filter_map(|second| {
        listings.note_learnable(learnable::CONNECTED_QP, &|_| true);
        listings.next(start + Duration::from_secs(second))
    });
    assert_eq!(Vec::from_iter(asked), vec![Request::Inventory; 19]);
}
