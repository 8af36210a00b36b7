//! The offsets at which one sample allows each field to lie.

use rdmatrace_records::Field::{self, *};
use rdmatrace_records::{RESOURCE_WORDS, Sample};

use crate::model::{QpState, QpType};
use crate::source::hooks::bytes::{cast, text};
use crate::source::nldev::{self, Holder, ListedId, QueuePair, Resource};

/// Gives the offsets that are learnt already.
type Learnt<'a> = &'a dyn Fn(Field) -> Option<u32>;

/// The two layouts of `ib_qp_attr` and `ib_wc`: port numbers grew from 8 to 32 bits in Linux 5.13.
const BY_PORT_WIDTH: [(Field, [u32; 2]); 15] = [
    (AttrState, [0, 0]),
    (AttrMtu, [8, 8]),
    (AttrRemoteNum, [28, 28]),
    (AttrPath, [64, 64]),
    (AttrPort, [169, 188]),
    (AttrTimeout, [170, 192]),
    (AttrRetryCount, [171, 193]),
    (AttrRnrRetry, [172, 194]),
    (PathRemoteGid, [8, 8]),
    (PathGidIndex, [28, 28]),
    (PathPort, [34, 36]),
    (PathFlags, [35, 40]),
    (PathKind, [36, 44]),
    (PathRemoteLid, [40, 48]),
    (WcSize, [64, 72]),
];

/// A field with no offset contradicts the sample. One that is left out is not shown by it.
pub fn candidates(sample: &Sample, learnt: Learnt) -> Vec<(Field, Vec<u32>)> {
    let mut reader = Reader { sample, found: Vec::new() };
    reader.read(learnt);
    reader.found
}

/// The offsets at which `bytes` holds `value`, aligned as a C structure has it.
fn places(bytes: &[u8], value: &[u8]) -> Vec<u32> {
    let aligned = (0..).zip(bytes.windows(value.len().max(1))).step_by(value.len().clamp(1, 8));
    aligned.filter(|(_, own)| *own == value).map(|(offset, _)| offset).collect()
}

fn word(bytes: &[u8], offset: u32) -> Option<u64> {
    cast(bytes.get(offset as usize..)?)
}

/// The offset of the first empty list in the resource entry at `address`.
fn empty_list(entry: &[u8], address: u64) -> Option<u32> {
    let mut offsets = (0..8 * RESOURCE_WORDS as u32).step_by(8);
    offsets.find(|&offset| word(entry, offset) == Some(address.wrapping_add(offset.into())))
}

struct Reader<'a> {
    sample: &'a Sample,
    found: Vec<(Field, Vec<u32>)>,
}

impl Reader<'_> {
    /// For a value that the object must hold.
    fn must(&mut self, field: Field, offsets: Vec<u32>) {
        self.found.push((field, offsets));
    }

    /// For a value that it may lack.
    fn may(&mut self, field: Field, offsets: impl IntoIterator<Item = u32>) {
        let offsets = Vec::from_iter(offsets);
        self.found.extend((!offsets.is_empty()).then_some((field, offsets)));
    }

    fn read(&mut self, learnt: Learnt) -> Option<()> {
        let sample = self.sample;
        let attributes =
            sample.attributes.get(..usize::try_from(sample.attributes_length).ok()?)?;
        let (device, resource) = nldev::resource(&sample.message, attributes)?;
        let length = usize::try_from(sample.resource.checked_sub(sample.start)?).ok()?;
        let (object, entry) = sample.object.split_at_checked(length)?;
        // The copy failed, or is of something else.
        let list = empty_list(entry, sample.resource)?;
        self.device(&device)?;
        match resource {
            // Other types lack a CQ, or are a driver's own.
            Resource::Qp(qp) if qp.qp_type.0 <= QpType::UD.0 => {
                self.qp(object, &qp)?;
                self.owner(qp.holder.as_ref());
                self.attributes(&qp);
                self.queues(object, entry, list, learnt)
            }
            Resource::Qp(_) => None,
            Resource::Id(id) => {
                self.owner(id.connection.holder.as_ref());
                self.id(object, list, &id)
            }
        }
    }

    /// `None` if the copy is of another device, as it is when the kernel skipped a probe.
    fn device(&mut self, name: &str) -> Option<()> {
        let bytes = &self.sample.device_bytes;
        // A device's description may end with its name.
        let is_the_name = |&offset: &usize| {
            !(b' '..=b'~').contains(&bytes[offset - 1])
                && bytes[offset..]
                    .strip_prefix(name.as_bytes())
                    .is_some_and(|it| it.starts_with(&[0]))
        };
        let offsets = (8..bytes.len()).step_by(8).filter(is_the_name);
        let offsets = Vec::from_iter(offsets.map(|offset| offset as u32));
        (!offsets.is_empty()).then(|| self.must(DeviceName, offsets))
    }

    fn owner(&mut self, holder: Option<&Holder>) {
        let owners = (0..).step_by(8).zip(&self.sample.owners);
        match holder {
            // It fits none if the listing was made in a container, which has other numbers for threads.
            Some(&Holder::Thread(id)) => {
                self.may(ResourceTask, owners.filter(|it| it.1.pid == id).map(|it| it.0))
            }
            Some(Holder::Module(name)) if !name.is_empty() => {
                let named = owners.filter(|it| text(&it.1.name) == *name);
                self.may(ResourceModule, named.map(|it| it.0))
            }
            _ => {}
        }
    }

    /// `None` for a copy that does not begin at the QP, and for a type that is a driver's own.
    fn qp(&mut self, object: &[u8], qp: &QueuePair) -> Option<()> {
        // Netlink gives only the low byte of such a type, so mlx5's UMR QP reads as type 0.
        const DRIVERS_OWN_TYPE: u32 = 0x1000;
        let Sample { start, device, targets, .. } = self.sample;
        let own_address = places(object, &start.to_ne_bytes());
        if own_address.is_empty()
            || !places(object, &(DRIVERS_OWN_TYPE | qp.qp_type.0).to_ne_bytes()).is_empty()
        {
            return None;
        }
        self.must(QpResource, vec![object.len() as u32]);
        self.must(QpDevice, places(object, &device.to_ne_bytes()));
        self.must(QpSelf, own_address);
        self.must(QpNum, places(object, &qp.num.to_ne_bytes()));
        self.must(QpKind, places(object, &qp.qp_type.0.to_ne_bytes()));
        self.may(QpPort, qp.port.iter().flat_map(|port| places(object, &port.to_ne_bytes())));

        let leaves_the_qp = |offset| {
            word(object, offset).is_some_and(|it| it.wrapping_sub(*start) >= object.len() as u64)
        };
        let targets = (0..).step_by(8).zip(targets).filter(|(offset, _)| leaves_the_qp(*offset));
        let (queues, others): (Vec<_>, Vec<_>) = targets.partition(|(_, it)| it[0] == *device);
        self.may(QpSendCq, queues.iter().map(|it| it.0));
        self.may(QpRecvCq, queues.iter().map(|it| it.0));
        // The PD is one of these.
        let holds_device = |word: &usize| others.iter().any(|(_, it)| it[*word] == *device);
        self.may(PdDevice, (1..4).filter(holds_device).map(|word| 8 * word as u32));
        if matches!(qp.holder, Some(Holder::Thread(_))) {
            // The fourth word of an `ib_uobject` points back to its object.
            self.may(QpUserObject, others.iter().filter(|it| it.1[3] == *start).map(|it| it.0));
        }
        Some(())
    }

    /// Chooses the layout of `ib_qp_attr` by a connected QP, whose attributes are all set.
    fn attributes(&mut self, qp: &QueuePair) {
        const HAS_GID: u8 = 1;
        const ROCE: u32 = 2;
        let (Some(port), Some(remote_num), QpState::RTR | QpState::RTS) =
            (qp.port, qp.remote_num, qp.state)
        else {
            return;
        };
        let fits = |&width: &usize| {
            let offset =
                |field| BY_PORT_WIDTH.iter().find(|it| it.0 == field).map_or(0, |it| it.1[width]);
            let at = |field| &self.sample.queried[offset(field) as usize..];
            let in_path = |field| &at(AttrPath)[offset(field) as usize..];
            let has_gid = in_path(PathFlags)[0] == HAS_GID;
            // Drivers differ in which members of the path they fill in.
            let path_fits = u32::from(in_path(PathPort)[0]) == port
                || has_gid && cast(in_path(PathKind)) == Some(ROCE);
            cast(at(AttrState)) == Some(qp.state.0)
                && matches!(cast::<u32>(at(AttrMtu)), Some(1..=5))
                && cast(at(AttrRemoteNum)) == Some(remote_num)
                && u32::from(at(AttrPort)[0]) == port
                && path_fits
                && (!has_gid
                    || word(at(AttrPath), 0) == Some(0)
                        && word(in_path(PathRemoteGid), 8) != Some(0))
                && at(AttrTimeout)[0] < 32
                && at(AttrRetryCount)[0] < 8
                && at(AttrRnrRetry)[0] < 8
        };
        if let [width] = Vec::from_iter((0..2).filter(fits))[..] {
            BY_PORT_WIDTH.iter().for_each(|(field, offsets)| self.may(*field, [offsets[width]]));
        }
    }

    /// A CQ's or an SRQ's resource entry is found by its owner, if that is the QP's too.
    fn queues(&mut self, object: &[u8], entry: &[u8], list: u32, learnt: Learnt) -> Option<()> {
        let cqs = [word(object, learnt(QpSendCq)?)?, word(object, learnt(QpRecvCq)?)?];
        let mut owners = [ResourceModule, ResourceTask].into_iter().filter_map(learnt);
        let (at, owner) =
            owners.find_map(|at| Some((at, word(entry, at).filter(|&it| it != 0)?)))?;
        for queue in self.sample.queues.iter().take(self.sample.queue_count as usize) {
            let is_an_entry = |&offset: &u32| {
                let entry = &queue.bytes[offset as usize..];
                empty_list(entry, queue.address.wrapping_add(offset.into())) == Some(list)
            };
            let offsets = places(&queue.bytes, &owner.to_ne_bytes());
            let entries =
                offsets.into_iter().filter_map(|it| it.checked_sub(at)).filter(is_an_entry);
            self.may(if cqs.contains(&queue.address) { CqResource } else { SrqResource }, entries);
        }
        Some(())
    }

    /// An id is taken to begin with its device. The programs check that at each use, by `IdEmptyList`.
    fn id(&mut self, before_entry: &[u8], list: u32, id: &ListedId) -> Option<()> {
        let start = *places(before_entry, &self.sample.device.to_ne_bytes()).last()?;
        let object = &before_entry[start as usize..];
        self.must(IdPublic, vec![0]);
        self.must(IdDevice, vec![0]);
        self.must(IdResource, vec![object.len() as u32]);
        self.must(IdEmptyList, vec![object.len() as u32 + list]);
        for (field, address) in [(IdLocal, id.local), (IdRemote, id.remote)] {
            self.may(field, address.into_iter().flat_map(|bytes| places(object, bytes)));
        }
        self.may(
            IdQpNum,
            id.connection.qp.iter().flat_map(|num| places(object, &num.to_ne_bytes())),
        );
        // Many members are 1, as most ports are. The port follows the port space and the QP type.
        let port = id.connection.port?;
        let is_the_port = |&at: &u32| object.get(at as usize..).and_then(cast) == Some(port);
        let after_space =
            places(object, &id.port_space?.to_ne_bytes()).into_iter().map(|at| at + 8);
        self.may(IdPort, after_space.filter(is_the_port));
        Some(())
    }
}
