//! The frames of a RoCE port's network interface. There is no segmentation offload and no steering.

use super::internet_sum;
use crate::field::{Field, Part, bits, bytes};
use crate::function::Function;
use crate::keys::Access;
use crate::queues::{Completion, CompletionKind, SendWqe};

const HEADER_SIZE: usize = 14;
const MIN_FRAME_SIZE: usize = 60;

impl Function {
    /// Takes all frames from a send queue.
    pub fn take_frames(&mut self, queue: u32) -> Vec<Vec<u8>> {
        let mut frames = Vec::new();
        while let Some(sends) = self.objects.ethernet_sends.get_mut(&queue)
            && let Some(wqe) = sends.queue.next_send(&self.bus.memory)
        {
            sends.queue.finish_send(&wqe);
            let cq = sends.cq;
            if wqe.opcode() == SendWqe::SEND {
                frames.extend(self.frame(wqe.body()));
            }
            if wqe.wants_completion() {
                let (wqe_index, send_opcode) = (wqe.index, wqe.opcode());
                self.complete(
                    cq,
                    &Completion { queue, wqe_index, send_opcode, ..Default::default() },
                );
            }
        }
        frames
    }

    fn frame(&self, body: &[u8]) -> Option<Vec<u8>> {
        const WANTS_L4_CHECKSUM: Field = bits(4 * 8, 1);
        const INLINE_LENGTH: Field = bits(12 * 8 + 6, 10);
        const INLINE_HEADERS: Part = Part(14);
        let inline = INLINE_LENGTH.usize(body);
        let segments = Part((INLINE_HEADERS.0 + inline).next_multiple_of(16)).of(body);
        let mut frame = INLINE_HEADERS.of(body).get(..inline)?.to_vec();
        frame.extend(self.objects.keys.gather(&self.bus.memory, segments).ok()?);
        if WANTS_L4_CHECKSUM.is_set(body) {
            finish_checksum(&mut frame);
        }
        frame.resize(frame.len().max(MIN_FRAME_SIZE), 0);
        Some(frame)
    }

    /// Gives a frame to the first queue with a buffer: the driver's queue for drops has none.
    pub fn receive_frame(&mut self, frame: &[u8]) {
        const IS_MULTICAST: Field = bits(7, 1);
        if !IS_MULTICAST.is_set(frame) && !frame.starts_with(&self.port.mac()) {
            return;
        }
        let memory = &self.bus.memory;
        let mut ready = self.objects.ethernet_receives.iter_mut().filter(|(_, rq)| rq.is_ready);
        let found =
            ready.find_map(|(&number, rq)| Some((number, rq.cq, rq.queue.take_receive(memory)?)));
        let Some((queue, cq, wqe)) = found else { return };
        if self.objects.keys.write(memory, &wqe.segments, frame, Access::LocalWrite).is_ok() {
            let sum = internet_sum(Part(HEADER_SIZE).of(frame));
            let completion = Completion {
                kind: CompletionKind::Received,
                queue,
                wqe_index: wqe.index,
                length: frame.len(),
                // Of the two forms of zero, the stack takes only this one.
                checksum: if sum == 0 { 0xffff } else { sum },
                ..Completion::default()
            };
            self.complete(cq, &completion);
        }
    }
}

/// Completes a TCP or UDP checksum. The stack has left the sum of the pseudo-header in its place.
fn finish_checksum(frame: &mut [u8]) {
    const IP_VERSION: Field = bits(0, 4);
    const IPV4_HEADER_WORDS: Field = bits(4, 4);
    const IPV4_PROTOCOL: Field = bytes(9, 1);
    const IPV6_PROTOCOL: Field = bytes(6, 1);
    const TCP: u64 = 6;
    let packet = Part(HEADER_SIZE).of_mut(frame);
    let (payload, protocol) = match IP_VERSION.get(packet) {
        4 => (Part(IPV4_HEADER_WORDS.usize(packet) * 4), IPV4_PROTOCOL.get(packet)),
        _ => (Part(40), IPV6_PROTOCOL.get(packet)),
    };
    let payload = payload.of_mut(packet);
    let checksum = !internet_sum(payload);
    bytes(if protocol == TCP { 16 } else { 6 }, 2).set(payload, checksum);
}
