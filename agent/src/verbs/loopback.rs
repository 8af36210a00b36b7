//! A device on its own: each port talks to itself.

use std::sync::Arc;
use std::time::Instant;
use std::{io, thread};

use rdmatrace::model::probe::{Failure, Progress, Step};
use rdmatrace::model::{Device, Errno};

use crate::checklist::{Checklist, LOCAL, send_progress};
use crate::connection::{ANSWER, Connection};
use crate::link::Link;
use crate::port::{LocalPort, PortChoice};
use crate::sys::{self, Context};

const TRANSFERS: [Step; 3] = [Step::LoopbackSend, Step::LoopbackWrite, Step::LoopbackRead];

pub fn run(device: &Device) {
    let on = |port| PortChoice { device: Device::new(&device.name, port), ..PortChoice::default() };
    let mut list = Checklist::new(None, Some(device.clone()));
    let _ = list.check(Step::Provider, LOCAL, |_| Ok("libibverbs lists the device".into()));
    let Ok(context) = on(None).open_stage(&mut list) else { return };
    let ports = 1..=u32::from(context.ports);
    match device.port {
        Some(port) if !ports.contains(&port) => {
            send_progress(&Progress::GaveUp(format!("{} has no port {port}", device.name)));
        }
        Some(port) => _ = test_port(&on(Some(port)), &context),
        None => ports.for_each(|port| _ = test_port(&on(Some(port)), &context)),
    }
}

fn test_port(choice: &PortChoice, context: &Arc<Context>) -> Result<(), Failure> {
    let mut list = Checklist::new(None, Some(choice.device.clone()));
    list.plan(&[Step::Gid, Step::Memory, Step::LoopbackConnect]);
    list.plan(&TRANSFERS);
    let local = choice.port_stages(&mut list, context)?;
    local.memory_stage(&mut list)?;
    let (mut connection, _done) = list.stage(Step::LoopbackConnect, ANSWER, |_, _| {
        Ok((connect(&local)?, "connected two QPs to each other".into()))
    })?;
    connection.exercise(&mut list, TRANSFERS)
}

/// The responding end runs on a thread of its own, until the pipe is dropped.
fn connect(local: &LocalPort) -> Result<(Connection, io::PipeWriter), Failure> {
    if local.context.is_iwarp {
        return Err(Failure::untested(
            "iWARP connects only through rdma_cm: run rdmatrace serve here, and probe this host's address",
        ));
    }
    let near = Link::raw(local, 1).map_err(|failure| match failure.errno() {
        Some(Errno::EOPNOTSUPP) => Failure::untested("the device has no reliable connections"),
        _ => failure,
    })?;
    let (left, done) = io::pipe().map_err(|error| sys::failed("pipe", error))?;
    let mut far = Link::raw(local, 1)?.until_closed(left)?;
    near.connect(local, &far.offer(local))?;
    far.connect(local, &near.offer(local))?;
    let window = far.scratch.window();
    let responder = thread::Builder::new().spawn(move || far.echo(Instant::now() + 4 * ANSWER));
    responder.map_err(|error| sys::failed("starting a thread", error))?;
    Ok((Connection::new(near, window), done))
}
