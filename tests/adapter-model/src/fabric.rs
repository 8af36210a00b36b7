//! The network between adapters, and the threads that drive them: one for each QEMU, one for timers.

use std::collections::BTreeMap;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{io, thread};

use crate::adapter::Adapter;
use crate::function::Function;
use crate::port::Link;
use crate::transport::{Message, Reply};
use crate::vfio_user::Request;

const TIMER_RESOLUTION: Duration = Duration::from_millis(10);

/// An InfiniBand switch and an Ethernet switch, to which adapters are plugged.
#[derive(Clone)]
pub struct Fabric(Arc<Mutex<Network>>);

#[derive(Default)]
pub(crate) struct Network {
    /// The functions whose guests have power.
    pub functions: BTreeMap<FunctionId, Function>,
    plugged: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FunctionId(usize);

impl Default for Fabric {
    fn default() -> Self {
        let network = Arc::default();
        let weak = Arc::downgrade(&network);
        thread::spawn(move || {
            while let Some(network) = weak.upgrade() {
                Self(network).lock().run_timers();
                thread::sleep(TIMER_RESOLUTION);
            }
        });
        Self(network)
    }
}

impl Fabric {
    /// Serves a new adapter to the one QEMU that connects to `socket`, until that ends.
    /// `number`, which must not be 0, is its LID and the end of its GUID and MAC address.
    pub fn plug(&self, socket: &Path, link: Link, number: u8) -> io::Result<Adapter> {
        let listener = UnixListener::bind(socket)?;
        let mut network = self.lock();
        let id = FunctionId(network.plugged);
        network.plugged += 1;
        network.functions.insert(id, Function::new(link, number));
        let fabric = self.clone();
        thread::spawn(move || {
            // The only way out is an error, as a rule that QEMU has ended.
            let _ = listener.accept().and_then(|(socket, _)| fabric.serve(id, &socket));
            fabric.lock().functions.remove(&id);
        });
        Ok(Adapter::new(self.clone(), id))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Network> {
        self.0.lock().expect("a model that has not panicked")
    }

    fn serve(&self, id: FunctionId, socket: &UnixStream) -> io::Result<()> {
        loop {
            let mut request = Request::receive(socket)?;
            let reply = request.apply(self.lock().function(id))?;
            request.reply(socket, &reply)?;
            self.lock().transmit(id);
        }
    }
}

impl Network {
    #[track_caller]
    pub fn function(&mut self, id: FunctionId) -> &mut Function {
        self.functions.get_mut(&id).expect("an adapter whose guest has power")
    }

    fn run_timers(&mut self) {
        for id in self.functions.keys().copied().collect::<Vec<_>>() {
            let function = self.function(id);
            if !function.segment.has_crashed() {
                function.answer_commands();
                function.run_qp_timers(Instant::now());
                self.transmit(id);
            }
        }
    }

    /// Sends what a function's queues hold.
    fn transmit(&mut self, id: FunctionId) {
        while let Some(queue) = self.function(id).objects.rung.pop_first() {
            for frame in self.function(id).take_frames(queue) {
                for (_, peer) in self.reachable_from(id).filter(|(peer, _)| **peer != id) {
                    peer.receive_frame(&frame);
                }
            }
            while let Some((wqe, message)) = self.function(id).next_message(queue) {
                let reply = self.deliver(id, &message);
                self.function(id).take_reply(queue, &wqe, &message, reply);
            }
        }
    }

    fn deliver(&mut self, from: FunctionId, message: &Message) -> Option<Reply> {
        let (_, peer) = self.reachable_from(from).find(|(_, peer)| peer.port.has(message.to))?;
        peer.respond(message)
    }

    fn reachable_from(
        &mut self,
        id: FunctionId,
    ) -> impl Iterator<Item = (&FunctionId, &mut Function)> {
        let sender = self.function(id);
        let link = sender.is_online().then_some(sender.port.link);
        let all = self.functions.iter_mut();
        all.filter(move |(_, peer)| peer.is_online() && Some(peer.port.link) == link)
    }
}
