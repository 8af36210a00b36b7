//! What a post-mortem finds wrong with a client or with nfsd.

use std::sync::Arc;

use super::Problem;
use crate::diagnose::state::{Client, Server};

#[derive(Clone, Debug)]
pub enum MountProblem {
    Client(Arc<Client>, MountFault),
    Server(Arc<Server>, MountFault),
}

#[derive(Clone, Debug)]
pub enum MountFault {
    /// What a live rule or a probe says of the same.
    Shared(Box<Problem>),
    /// What the running agent says.
    Recorded,
    ConnectionDown,
    ServerIgnoresArp,
    /// Requests go unanswered, while a probe's small packets pass.
    SmallPacketsPass,
    /// The connection is down, though a probe reaches the server.
    ServerIsBack,
    ThreadsStuck,
    /// They wait for transfers to or from clients.
    ThreadsAwaitClients,
    NoListener,
}
